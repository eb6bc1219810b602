"""Send a Python tool's progress to its client, from the event loop or from a thread."""

import asyncio
from collections import deque

from gateway import background
from gateway.core.call import CheckedCall
from gateway.jsontext import JsonObject, as_object
from gateway.protocol.envelope import notification_message

_MAX_UNSENT = 100  # a client that reads slowly misses the older reports


class ProgressReporter:
    """The `Progress` implementation, which queues reports and sends them in order."""

    def __init__(self, call: CheckedCall) -> None:
        self._token = as_object(call.params.get("_meta")).get("progressToken")
        self._stream = call.context.stream if self._token is not None else None
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[JsonObject] = deque(maxlen=_MAX_UNSENT)
        self._sending: asyncio.Task[None] | None = None

    def __call__(self, done: float, total: float | None = None, message: str | None = None) -> None:
        if self._stream is not None:
            report = {"progress": done, "total": total, "message": message}
            self._unsent.append({key: value for key, value in report.items() if value is not None})
            self._loop.call_soon_threadsafe(self._start_sending)

    async def flush(self) -> None:
        self._start_sending()
        if self._sending is not None:
            await self._sending

    def close(self) -> None:
        """Stop sending. Nothing may follow the response, even from an abandoned thread."""
        self._stream = None
        if self._sending is not None:
            self._sending.cancel()

    def _start_sending(self) -> None:
        if self._unsent and (self._sending is None or self._sending.done()):
            self._sending = background.spawn(self._send(), "progress")

    async def _send(self) -> None:
        while self._unsent and self._stream is not None:
            params = {"progressToken": self._token, **self._unsent.popleft()}
            await self._stream.send(notification_message("notifications/progress", params))
