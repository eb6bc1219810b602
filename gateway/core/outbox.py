"""A bounded queue of messages to a client."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from gateway import background
from gateway.jsontext import JsonObject

_MAX_BYTES = 4 * 1024 * 1024  # a client that falls further behind misses the older messages
_OVERHEAD_BYTES = 400  # of any message in memory


class Outbox:
    """Sends messages in order in the background, so that their producer never waits."""

    def __init__(self, send: Callable[[JsonObject], Awaitable[object]]) -> None:
        self._send = send
        self._unsent: deque[tuple[JsonObject, int]] = deque()
        self._bytes = 0
        self._sending: asyncio.Task[None] | None = None
        self._closed = False

    def put(self, message: JsonObject, size: int = 0) -> None:
        if self._closed:
            return
        while self._bytes > _MAX_BYTES:
            self._take()
        self._unsent.append((message, size + _OVERHEAD_BYTES))
        self._bytes += size + _OVERHEAD_BYTES
        if self._sending is None or self._sending.done():
            self._sending = background.spawn(self._send_all(), "outbox")

    async def flush(self) -> None:
        if self._sending is not None and not self._sending.done():
            await asyncio.wait([self._sending])

    def close(self) -> None:
        self._closed = True
        if self._sending is not None:
            self._sending.cancel()

    def _take(self) -> JsonObject:
        message, size = self._unsent.popleft()
        self._bytes -= size
        return message

    async def _send_all(self) -> None:
        while self._unsent:
            await self._send(self._take())
