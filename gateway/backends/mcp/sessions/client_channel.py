"""Forwarding an upstream's notifications and requests to a client during its call."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.backends.mcp.compat.clients import era_of
from gateway.core.answer_memory import AnswerMemory
from gateway.core.context import RequestContext
from gateway.core.outbox import Outbox
from gateway.deadlines import Deadline
from gateway.jsontext import JsonObject, as_object
from gateway.protocol.errors import METHOD_NOT_FOUND
from gateway.protocol.log_levels import LOG_LEVELS

CLIENT_TIMEOUT_SECONDS = 600  # how long a client may take to answer a server's request


def declined(reason: str) -> JsonObject:
    """Return the error response to a server request that no client will answer."""
    return {"error": {"code": METHOD_NOT_FOUND, "message": reason}}


def meets_log_level(message: JsonObject, min_level: str | None) -> bool:
    """Return whether a log message is at or above a level. None lets no message pass."""
    level = as_object(message.get("params")).get("level")
    if min_level is None or level not in LOG_LEVELS:
        return min_level is not None
    return LOG_LEVELS.index(level) >= LOG_LEVELS.index(min_level)


class ProgressExtension:
    """The time that progress may add to one call's timeout."""

    def __init__(self, timeout: float, max_timeout: float) -> None:
        self.spare_seconds = max_timeout - timeout
        self._timeout = timeout

    def take(self, seconds_left: float) -> float:
        """Return the seconds that restart the timeout, or as many as remain."""
        seconds = min(self._timeout - seconds_left, self.spare_seconds)
        self.spare_seconds -= seconds
        return seconds


class ClientChannel:
    """Sends one call's client the notifications and requests that precede the response."""

    def __init__(self, context: RequestContext, params: JsonObject | None = None) -> None:
        self.context = context
        self.era = era_of(context)
        # Only a session shows that two requests come from one client.
        self.client: object = context.session.id if context.session else object()
        self.task_id = params.get("taskId") if params else None  # the task that it is about
        self.log_level: str | None = None  # the lowest that the client wants
        self.deadline: Deadline | None = None
        self.extension: ProgressExtension | None = None
        self.is_past_first_round = False  # the upstream has answered it `input_required`
        self.answer_memory: AnswerMemory | None = None  # None if callers share the answer
        self._outbox: Outbox | None = None
        self._open_requests = 0
        self._seconds_left = 0.0
        self.progress_token = (
            as_object(params.get("_meta")).get("progressToken") if params else None
        )

    @property
    def wants_progress(self) -> bool:
        return self.progress_token is not None or self.extension is not None

    def notify(self, message: JsonObject, size: int) -> None:
        method = message["method"]
        if method == "notifications/progress":
            self._extend_timeout()
            if self.progress_token is None:
                return
            message = message | {
                "params": message["params"] | {"progressToken": self.progress_token}
            }
        elif method == "notifications/message" and not meets_log_level(message, self.log_level):
            return
        self._send(message, size)

    async def request(self, method: str, params: JsonObject) -> JsonObject:
        """Send a server request, and return the client's response, with `result` or `error`."""
        if self.context.request_sender is None or not self.era.accepts_requests:
            return declined("The client cannot be asked during this request.")
        await self.flush()
        with self._timeout_paused():
            return await self.context.request_sender.ask(self.context, method, params)

    def hold_until_flushed(self, result: JsonObject) -> None:
        """Count a result that has to wait behind notifications. Raises ToolFailure."""
        if self._outbox is not None and self.answer_memory is not None:
            self.answer_memory.make_room(result)

    async def flush(self) -> None:
        if self._outbox is not None:
            await self._outbox.flush()

    def close(self) -> None:
        self.deadline = None
        if self._outbox is not None:
            self._outbox.close()

    def _send(self, message: JsonObject, size: int) -> None:
        if self.context.stream is not None:
            self._outbox = self._outbox or Outbox(self.context.stream.send)
            self._outbox.put(message, size)

    def _extend_timeout(self) -> None:
        if self.extension is None or self.deadline is None:
            return
        if self._open_requests:
            self._seconds_left += self.extension.take(self._seconds_left)
        else:
            self.deadline.at += self.extension.take(self.deadline.at - time.monotonic())

    @contextmanager
    def _timeout_paused(self) -> Iterator[None]:
        """Pause the call's timeout, which limits the upstream, while the client is answering."""
        if not self._open_requests:
            self._seconds_left = self._reschedule(CLIENT_TIMEOUT_SECONDS)
        self._open_requests += 1
        try:
            yield
        finally:
            self._open_requests -= 1
            if not self._open_requests:
                self._reschedule(self._seconds_left)

    def _reschedule(self, seconds: float) -> float:
        """Move the deadline to this many seconds from now, and return the seconds it had left."""
        if self.deadline is None:
            return 0
        now = time.monotonic()
        left, self.deadline.at = self.deadline.at - now, now + seconds
        return left
