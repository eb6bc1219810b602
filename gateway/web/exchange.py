"""Reading one HTTP request's body, and sending its response as JSON or as an event stream."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from gateway import background, jsontext
from gateway.core.answer_memory import NO_ROOM, SMALL_ANSWER_BYTES, AnswerMemory
from gateway.core.context import LoggedCalls
from gateway.deadlines import Deadline
from gateway.jsontext import JsonObject
from gateway.protocol import sse
from gateway.protocol.envelope import PARTIAL_PARSE_BYTES
from gateway.protocol.errors import Reason, Refusal
from gateway.web.asgi_request import WHOLE_BODY
from gateway.web.oauth.paths import challenge

Headers = list[tuple[bytes, bytes]]

_BODY_PREFIX_SECONDS = 1
# A client has this long to send its body, and one more second for each 64 KiB that it sends.
_BODY_SECONDS = 10
_BYTES_PER_SECOND = 64 * 1024
_KEEP_ALIVE_SECONDS = 15
_MAX_CALL_IDS = 100  # proxies reject a response whose headers exceed 4 KiB
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class HttpExchange:
    """One request and its response, which becomes a stream if a message is sent ahead of it."""

    answer_memory: AnswerMemory | None = None  # set once the caller is admitted
    _unsent = b""
    _received = 0
    _has_more = True
    _keep_alive: asyncio.Task[None] | None = None  # set while streaming
    _finished = False

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.headers: Mapping[str, str] = scope["gateway.headers"]
        self.logged = LoggedCalls()
        self.on_finish: list[Callable[[], None]] = []
        self._receive = receive
        self._send = send
        self._chunks: list[bytes] = []

    @property
    def content_length(self) -> int | None:
        declared = self.headers.get("content-length", "")
        return int(declared.lstrip("0")[:20] or 0) if declared.isdecimal() else None

    def buffered_body(self, max_bytes: int) -> bytes | None:
        """Return the body if the server has buffered all of it, and it is small and not encoded."""
        body: bytes | None = self.scope.get(WHOLE_BODY)
        if body is None or len(body) > max_bytes or "content-encoding" in self.headers:
            return None
        return body

    async def read_body(self, max_bytes: int) -> bytes:
        await self.read_more_than(max_bytes, max_bytes)
        return self.take_body()

    async def read_more_than(self, threshold: int, max_bytes: int) -> bool:
        """Return True as soon as over `threshold` bytes are read, or False at the body's end."""
        if (self.content_length or 0) > max_bytes:
            raise _too_large(max_bytes)
        if self.headers.get("content-encoding", "identity") != "identity":
            raise Refusal(Reason.NOT_JSON, "The body is compressed. Send plain JSON.")
        try:
            with Deadline(_BODY_SECONDS) as deadline:
                while size := await self._read_chunk():
                    if self._received > max_bytes:
                        raise _too_large(max_bytes)
                    if self._received > threshold:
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

    async def read_body_prefix(self) -> bytes:
        """Return the start of a refused request's body, which may hold its JSON-RPC id."""
        with suppress(TimeoutError, ClientDisconnect):
            async with asyncio.timeout(_BODY_PREFIX_SECONDS):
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
                raise ClientDisconnect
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
        """Send the body as JSON, or as the last event of an open stream. None sends no body.

        A large body is left for `flush`, so that a slow client does not also keep the parsed value
        in memory. Raises Refusal if the memory budget has no room for it.
        """
        encode = jsontext.encode if self._keep_alive is None else sse.frame
        encoded = b"" if body is None else encode(body)
        if len(encoded) > SMALL_ANSWER_BYTES and self.answer_memory is not None:
            if not self.answer_memory.hold_response(len(encoded)):
                raise no_room(has_run=bool(self.logged.call_ids))
            self._unsent = encoded
        self._finished = True
        if self._keep_alive is not None:
            self._keep_alive.cancel()
            if not self._unsent:
                await self._send_and_flush(encoded)
            return
        headers = self._with_call_ids(headers or [])
        if body is not None:
            headers.append((b"content-type", b"application/json"))
        if status != 204:
            headers.append((b"content-length", b"%d" % len(encoded)))
        if retry_after is not None:
            headers.append((b"retry-after", b"%d" % retry_after))
        if status == 401:
            headers.append((b"www-authenticate", challenge(self.scope)))
        elif status == 408:
            headers.append((b"connection", b"close"))
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        if self._unsent:
            return
        if self.on_finish:
            await self._send_and_flush(encoded)
        else:
            await self._send({"type": "http.response.body", "body": encoded})

    @property
    def has_unsent_body(self) -> bool:
        return bool(self._unsent)

    async def flush(self) -> None:
        """Send the large body that `respond` left, and wait until the client has read it."""
        await self._write(self._unsent)
        self._unsent = b""  # the server may have made a copy
        await self._send({"type": "http.response.body", "body": b""})

    async def _send_and_flush(self, last: bytes) -> None:
        """Wait until the data is flushed, since it uses memory until then. The last send waits."""
        await self._write(last)
        await self._send({"type": "http.response.body", "body": b""})

    def finish(self) -> None:
        self._finished = True
        if self._keep_alive is not None:
            self._keep_alive.cancel()
        while self.on_finish:
            self.on_finish.pop()()
        freed = self.answer_memory.close() if self.answer_memory else 0
        if freed and (reclaimer := self.scope["state"]["reclaimer"]):
            reclaimer.freed(freed)

    @property
    def can_stream(self) -> bool:
        """Whether Accept names event streams: curl accepts */* and expects one JSON value."""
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
            await self.send_event(message)

    async def send_event(self, message: JsonObject) -> None:
        """Send a notification or a request on the open stream."""
        frame, memory = sse.frame(message), self.answer_memory
        if len(frame) <= SMALL_ANSWER_BYTES or memory is None:
            await self._write(frame)
        # A notification may be lost, as in a full outbox. A request's sender waits for an answer.
        elif reservation := memory.hold_message(len(frame), force="id" in message):
            try:
                await self.send_frame(frame)
            finally:
                memory.release(reservation)

    async def send_frame(self, frame: bytes) -> None:
        await self._write(frame)
        await self._write(b"")  # which waits until the frame is flushed

    async def closed(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def _keep_stream_alive(self) -> None:
        while True:
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            await self._write(sse.KEEP_ALIVE)

    async def _write(self, chunk: bytes) -> None:
        with suppress(OSError):  # how a server may report a disconnected client
            await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    def _with_call_ids(self, headers: Headers) -> Headers:
        if self.logged.call_ids:
            call_ids = self.logged.call_ids[:_MAX_CALL_IDS]
            headers.append((b"x-call-id", ",".join(call_ids).encode()))
        if self.logged.pending:
            headers.append((b"x-call-logged", b"pending"))
        return headers


def no_room(*, has_run: bool) -> Refusal:
    if has_run:
        message = f"The request ran, but its answer was dropped: {NO_ROOM}. See the call log."
        return Refusal(Reason.INTERNAL, message)
    return Refusal(Reason.RATE_LIMITED, f"Try again shortly: {NO_ROOM}.", retry_after=1)


def _too_large(max_bytes: int) -> Refusal:
    return Refusal(
        Reason.TOO_LARGE, f"The body is larger than {max_bytes} bytes (limits.body_bytes)."
    )
