"""The client behind a request: what the server says on the side goes to it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.core.context import RequestContext
from gateway.core.outbox import Outbox
from gateway.deadlines import Deadline
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import revisions
from gateway.protocol.errors import METHOD_NOT_FOUND
from gateway.protocol.log_levels import LOG_LEVELS

PERSON_SECONDS = 600  # how long a client may take to answer a server's request


def declined(why: str) -> JsonObject:
    return {"error": {"code": METHOD_NOT_FOUND, "message": why}}


def is_loud_enough(message: JsonObject, least: str | None) -> bool:
    level = as_object(message.get("params")).get("level")
    if least is None or level not in LOG_LEVELS:
        return least is not None
    return LOG_LEVELS.index(level) >= LOG_LEVELS.index(least)


class ClientChannel:
    def __init__(self, context: RequestContext, params: JsonObject | None = None) -> None:
        self.context = context
        # Only a session shows that two requests come from one client.
        self.client: object = context.session.id if context.session else object()
        self.task_id = params.get("taskId") if params else None  # the one that it asks about
        self.log_level: str | None = None  # the least that it wants to hear
        self.deadline: Deadline | None = None
        self._outbox: Outbox | None = None
        self._questions = 0
        self._seconds_left = 0.0
        self.progress_token = (
            as_object(params.get("_meta")).get("progressToken") if params else None
        )

    @property
    def is_modern(self) -> bool:
        return self.context.revision == revisions.MODERN

    def tell(self, message: JsonObject, size: int) -> None:
        method = message["method"]
        if method == "notifications/progress":
            if self.progress_token is None:
                return
            message = message | {
                "params": message["params"] | {"progressToken": self.progress_token}
            }
        elif method == "notifications/message" and not is_loud_enough(message, self.log_level):
            return
        self._emit(message, size)

    async def ask(self, method: str, params: JsonObject) -> JsonObject:
        """The client's response: an object with `result` or `error`."""
        if self.context.request_sender is None or self.is_modern:
            return declined("The client cannot be asked during this request.")
        await self.flush()
        with self._clock_stopped():
            return await self.context.request_sender.ask(self.context, method, params)

    async def flush(self) -> None:
        if self._outbox is not None:
            await self._outbox.flush()

    def close(self) -> None:
        self.deadline = None
        if self._outbox is not None:
            self._outbox.close()

    def _emit(self, message: JsonObject, size: int) -> None:
        if self.context.stream is not None:
            self._outbox = self._outbox or Outbox(self.context.stream.send)
            self._outbox.put(message, size)

    @contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        """The timeout is the server's: time that a person spends on a question is not counted."""
        if not self._questions:
            self._seconds_left = self._reschedule(PERSON_SECONDS)
        self._questions += 1
        try:
            yield
        finally:
            self._questions -= 1
            if not self._questions:
                self._reschedule(self._seconds_left)

    def _reschedule(self, seconds: float) -> float:
        """Returns the seconds that were left."""
        if self.deadline is None:
            return 0
        now = time.monotonic()
        left, self.deadline.at = self.deadline.at - now, now + seconds
        return left
