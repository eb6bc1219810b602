"""One HTTP/1.1 connection to a server, and the answer that is arriving on it. llhttp parses it."""

import asyncio
import zlib
from collections.abc import Callable
from typing import Any, cast

import httptools

from gateway.protocol.http_head import MOST_HEAD_BYTES

_MOST_UNREAD_BYTES = 256 * 1024  # before the server is made to wait
_WORTH_JOINING = 64 * 1024  # a longer body is not copied to save a write
_DRAINING_SECONDS = 1
_GZIP = zlib.MAX_WBITS | 16


class Response:
    """Unless it is read to its end, it must be released or closed."""

    status = 0  # until the headers have come
    _is_whole = False
    _unzip: Any = None

    def __init__(self, connection: "Connection", news: asyncio.Future[None]) -> None:
        self.fields: dict[bytes, bytes] = {}  # by their names in lower case
        self.unread = bytearray()
        self._connection: Connection | None = connection  # until the answer ends or breaks
        self._news = news

    def header(self, name: bytes) -> str:
        return self.fields.get(name, b"").decode(errors="replace").strip()

    async def read(self, most: int) -> bytes:
        """The next part of the body, or b"" at its end. Raises ConnectionError if it is cut off."""
        while True:
            if piece := self._take(most):
                return piece
            if self._connection is None:
                if self._is_whole:
                    return b""
                raise ConnectionError
            self._connection.read_on()
            self._news = self._connection.loop.create_future()
            await self._news

    def body_at_hand(self) -> bytes | None:
        """The rest of the body, if it has all come and needs no unpacking."""
        return bytes(self.unread) if self._is_whole and self._unzip is None else None

    def release(self) -> None:
        """A stream's end follows its answer closely, and then the connection can be used again."""
        if self._connection is not None:
            self._connection.loop.call_later(_DRAINING_SECONDS, self.close)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.transport.abort()

    def begin(self, status: int) -> None:
        self.status = status
        if self.fields.get(b"content-encoding", b"").strip().lower() == b"gzip":
            self._unzip = zlib.decompressobj(_GZIP)
        self._wake()

    def add(self, piece: bytes) -> None:
        self.unread += piece
        self._wake()

    def end(self, *, is_whole: bool) -> None:
        self._is_whole, self._connection = is_whole, None
        self._wake()

    def _wake(self) -> None:
        if not self._news.done():
            self._news.set_result(None)

    def _take(self, most: int) -> bytes:
        if self._unzip is None:
            piece = bytes(self.unread[:most])
            del self.unread[:most]
            return piece
        try:
            piece = bytes(self._unzip.decompress(self.unread, most))
        except zlib.error:
            raise ConnectionError from None
        self.unread[:] = self._unzip.unconsumed_tail
        if self._unzip.unused_data:  # or a server could go on sending, and never be counted
            raise ConnectionError
        return piece


class Connection(asyncio.Protocol):
    def __init__(self, on_idle: Callable[["Connection"], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self._on_idle = on_idle
        self._parser = httptools.HttpResponseParser(cast(Any, self))
        self._parser.set_dangerous_leniencies(  # what browsers and other clients put up with
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._response: Response | None = None
        self._loose_bytes = 0  # since the last piece of a body
        self._is_paused = False

    async def exchange(self, head: bytes, body: bytes = b"") -> Response:
        """Send a request, and return once the answer's headers have come."""
        if self.transport.is_closing():
            raise ConnectionError
        news = self.loop.create_future()
        response = self._response = Response(self, news)
        self._loose_bytes = 0
        if len(body) > _WORTH_JOINING:
            self.transport.write(head)
            self.transport.write(body)
        else:
            self.transport.write(head + body)
        try:
            await news
        except asyncio.CancelledError:
            response.close()  # which is also how a 2026-07-28 request is cancelled
            raise
        if not response.status:
            raise ConnectionError
        return response

    def read_on(self) -> None:
        if self._is_paused and not self.transport.is_closing():
            self._is_paused = False
            self.transport.resume_reading()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        del self._parser  # which refers back to this
        if (response := self._response) is not None:
            is_framed = response.fields.keys() & {b"content-length", b"transfer-encoding"}
            self._fail(is_whole=exc is None and not is_framed)

    def data_received(self, data: bytes) -> None:
        self._loose_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail()
        if self._loose_bytes > MOST_HEAD_BYTES:
            self._fail()

    # What the parser calls. An exception here ends the parsing.

    def on_message_begin(self) -> None:
        if self._response is None:  # it would be taken for the next caller's answer
            raise ConnectionError

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._response is not None and not self._response.status:
            self._response.fields[name.lower()] = value

    def on_headers_complete(self) -> None:
        assert self._response is not None
        status = self._parser.get_status_code()
        if status >= 200:
            self._loose_bytes = 0
            self._response.begin(status)
        else:
            self._response.fields.clear()

    def on_body(self, piece: bytes) -> None:
        assert self._response is not None
        self._loose_bytes = 0
        self._response.add(piece)
        if len(self._response.unread) > _MOST_UNREAD_BYTES and not self._is_paused:
            self._is_paused = True
            self.transport.pause_reading()

    def on_message_complete(self) -> None:
        response = self._response
        if response is None or not response.status:
            return
        self._response = None
        response.end(is_whole=True)
        # With part of the request unsent, the server has answered without reading it.
        if self._parser.should_keep_alive() and not self.transport.get_write_buffer_size():
            self.read_on()
            self._on_idle(self)
        else:
            self.transport.abort()

    def _fail(self, *, is_whole: bool = False) -> None:
        response, self._response = self._response, None
        if response is not None:
            response.end(is_whole=is_whole)
        self.transport.abort()
