"""One HTTP request and its answer, which is an event stream only if something precedes it."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from starlette.types import Receive, Scope, Send

from gateway import background, jsontext
from gateway.core.context import LoggedCalls
from gateway.deadlines import Deadline
from gateway.jsontext import JsonObject
from gateway.protocol import sse
from gateway.protocol.envelope import PARTIAL_PARSE_BYTES
from gateway.protocol.errors import Reason, Refusal
from gateway.web.asgi_request import WHOLE_BODY

Headers = list[tuple[bytes, bytes]]

_SKIM_SECONDS = 1
# A sender has this long, and one more second for each 64 KiB that it delivers.
_BODY_SECONDS = 10
_BYTES_PER_SECOND = 64 * 1024
_KEEP_ALIVE_SECONDS = 15
_MAX_CALL_IDS = 100  # proxies refuse an answer whose headers pass 4 KiB
_STATUS_HEADERS = {401: (b"www-authenticate", b"Bearer"), 408: (b"connection", b"close")}
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class ClientGone(Exception):
    """The connection closed before the whole request had arrived."""


class Exchange:
    _received = 0
    _has_more = True
    _keep_alive: asyncio.Task[None] | None = None  # set while streaming
    _finished = False

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.headers: Mapping[str, str] = scope["gateway.headers"]
        self.logged = LoggedCalls()
        self.at_finish: list[Callable[[], None]] = []
        self._receive = receive
        self._send = send
        self._chunks: list[bytes] = []

    @property
    def declared_size(self) -> int | None:
        declared = self.headers.get("content-length", "")
        return int(declared.lstrip("0")[:20] or 0) if declared.isdecimal() else None

    def buffered_body(self, most: int) -> bytes | None:
        """The body, if the server has all of it already and it needs no closer look."""
        body: bytes | None = self.scope.get(WHOLE_BODY)
        if body is None or len(body) > most or "content-encoding" in self.headers:
            return None
        return body

    async def read_body(self, most: int) -> bytes:
        await self.read_past(most, most)
        return self.take_body()

    async def read_past(self, enough: int, most: int) -> bool:
        """Read until more than `enough` has come, and say so, or else to the body's end."""
        if (self.declared_size or 0) > most:
            raise _too_large(most)
        if self.headers.get("content-encoding", "identity") != "identity":
            raise Refusal(Reason.NOT_JSON, "The body is compressed. Send plain JSON.")
        try:
            with Deadline(_BODY_SECONDS) as deadline:
                while size := await self._read_chunk():
                    if self._received > most:
                        raise _too_large(most)
                    if self._received > enough:
                        return True
                    if not self._has_more:
                        break
                    deadline.at += size / _BYTES_PER_SECOND
        except TimeoutError:
            raise Refusal(Reason.TOO_SLOW, "The body did not arrive in time.") from None
        return False

    def take_body(self) -> bytes:
        body = b"".join(self._chunks)
        self._chunks = [body[:PARTIAL_PARSE_BYTES]]
        return body

    async def start_of_body(self) -> bytes:
        """As much as is read of a caller that has been refused."""
        with suppress(TimeoutError, ClientGone):
            async with asyncio.timeout(_SKIM_SECONDS):
                while self._received < PARTIAL_PARSE_BYTES and await self._read_chunk():
                    pass
        start = b""
        for chunk in self._chunks:
            start += chunk[: PARTIAL_PARSE_BYTES - len(start)]
        return start

    async def _read_chunk(self) -> int:
        while self._has_more:
            message = await self._receive()
            if message["type"] != "http.request":
                raise ClientGone
            self._has_more = message.get("more_body", False)
            if chunk := message.get("body"):
                self._chunks.append(chunk)
                self._received += len(chunk)
                return len(chunk)
        return 0

    async def respond(
        self,
        status: int,
        body: object,
        headers: Headers | None = None,
        retry_after: int | None = None,
    ) -> None:
        """Send the answer as JSON, or as the last event if a stream has begun. None is no body."""
        self._finished = True
        if self._keep_alive is not None:
            self._keep_alive.cancel()
            await self._end_with(b"" if body is None else sse.frame(body))
            return
        encoded, headers = b"", self._with_call_ids(headers or [])
        if body is not None:
            encoded = jsontext.encode(body)
            headers.append((b"content-type", b"application/json"))
        if status != 204:
            headers.append((b"content-length", b"%d" % len(encoded)))
        if retry_after is not None:
            headers.append((b"retry-after", b"%d" % retry_after))
        if status in _STATUS_HEADERS:
            headers.append(_STATUS_HEADERS[status])
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        if self.at_finish:
            await self._end_with(encoded)
        else:
            await self._send({"type": "http.response.body", "body": encoded})

    async def _end_with(self, last: bytes) -> None:
        """Return once it has left, since until then it takes memory. The second send waits."""
        await self._write(last)
        await self._send({"type": "http.response.body", "body": b""})

    def finish(self) -> None:
        self._finished = True
        if self._keep_alive is not None:
            self._keep_alive.cancel()
        while self.at_finish:
            self.at_finish.pop()()

    @property
    def can_stream(self) -> bool:
        """Only if asked for by name: curl accepts */* and expects one JSON value."""
        return not self._finished and "text/event-stream" in self.headers.get("accept", "")

    @property
    def is_streaming(self) -> bool:
        return self._keep_alive is not None

    async def open_stream(self) -> None:
        if self._keep_alive is None:
            self._keep_alive = background.spawn(self._keep_stream_alive(), "stream keep-alive")
            headers = self._with_call_ids([*_STREAM_HEADERS])
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def send(self, message: JsonObject) -> None:
        if self.can_stream:
            await self.open_stream()
            await self._write(sse.frame(message))

    async def closed(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def _keep_stream_alive(self) -> None:
        while True:
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            await self._write(sse.KEEP_ALIVE)

    async def _write(self, chunk: bytes) -> None:
        with suppress(OSError):  # how a server may report a client that has left
            await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    def _with_call_ids(self, headers: Headers) -> Headers:
        if self.logged.call_ids:
            named = self.logged.call_ids[:_MAX_CALL_IDS]
            headers.append((b"x-call-id", ",".join(named).encode()))
        if self.logged.pending:
            headers.append((b"x-call-logged", b"pending"))
        return headers


def _too_large(most: int) -> Refusal:
    return Refusal(Reason.TOO_LARGE, f"The body is larger than {most} bytes (limits.body_bytes).")
