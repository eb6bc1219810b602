"""One HTTP/1.1 connection to a server. llhttp parses what comes on it."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

import httptools

from gateway.backends.mcp.transports.response import Response
from gateway.backends.mcp.transports.throttle import ReadThrottle
from gateway.protocol.http_head import MAX_HEAD_BYTES, as_writes

_MAX_UNREAD_BYTES = 256 * 1024  # before the server is made to wait
# What costs as much to read as one more chunk does.
_BYTES_WORTH_A_CHUNK, _ZIPPED_BYTES_WORTH_A_CHUNK = 4096, 1024


class Connection(asyncio.Protocol):
    def __init__(
        self,
        transport: asyncio.Transport,
        tcp: asyncio.Transport,
        pace: ReadThrottle,
        on_idle: Callable[["Connection"], None],
    ) -> None:
        """`tcp` is what gets paused: a paused TLS transport loses data if the server closes."""
        self.loop = asyncio.get_running_loop()
        self._transport = transport
        self._tcp = tcp
        self._throttle = pace
        self._on_idle = on_idle
        self._parser = httptools.HttpResponseParser(cast(Any, self))
        self._parser.set_dangerous_leniencies(  # what browsers and other clients put up with
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._response: Response | None = None
        self._loose_bytes = 0  # since the last piece of a body
        self._chunks = 0  # in the latest read
        self._is_paused = self._is_resting = False
        transport.set_protocol(self)

    @property
    def is_open(self) -> bool:
        return not (self._transport.is_closing() or self._tcp.is_closing())

    async def exchange(self, head: bytes, body: bytes) -> Response:
        """Send a request, and return once the answer's headers have come."""
        if not self.is_open:
            raise ConnectionError
        news = self.loop.create_future()
        response = self._response = Response(self, news)
        self._loose_bytes = 0
        for piece in as_writes(head, body):
            self._transport.write(piece)
        try:
            await news
        except asyncio.CancelledError:
            response.close()  # which is also how a 2026-07-28 request is cancelled
            raise
        if not response.status:
            raise ConnectionError
        return response

    def adjust_reading(self) -> None:
        is_full = self._response is not None and len(self._response.unread) > _MAX_UNREAD_BYTES
        if (is_full or self._is_resting) != self._is_paused and not self._tcp.is_closing():
            self._is_paused = not self._is_paused
            (self._tcp.pause_reading if self._is_paused else self._tcp.resume_reading)()

    def abort(self) -> None:
        self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        del self._parser  # which refers back to this
        if (response := self._response) is not None:
            is_framed = response.fields.keys() & {b"content-length", b"transfer-encoding"}
            self._fail(is_whole=exc is None and not is_framed)

    def data_received(self, data: bytes) -> None:
        self._loose_bytes += len(data)
        response, self._chunks = self._response, 0
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail()
        if self._loose_bytes > MAX_HEAD_BYTES:
            self._fail()
        elif response is not None and len(data) > _ZIPPED_BYTES_WORTH_A_CHUNK:
            worth = _ZIPPED_BYTES_WORTH_A_CHUNK if response.encoding else _BYTES_WORTH_A_CHUNK
            self._throttle.spend(self._chunks + len(data) / worth)
            self._rest()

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
        self._chunks += 1
        self._response.add(piece)
        if len(self._response.unread) > _MAX_UNREAD_BYTES:
            self.adjust_reading()

    def on_message_complete(self) -> None:
        response = self._response
        if response is None or not response.status:
            return
        self._response = None
        response.end(is_whole=True)
        # With part of the request unsent, the server has answered without reading it.
        if self._parser.should_keep_alive() and not self._transport.get_write_buffer_size():
            if self._is_paused:
                self.adjust_reading()
            self._on_idle(self)
        else:
            self.abort()

    def _rest(self) -> None:
        """Bytes that hold no message, or very small chunks, would take the worker's CPU."""
        if not self._is_resting and (seconds := self._throttle.seconds_ahead):
            self._is_resting = True
            self.adjust_reading()
            self.loop.call_later(seconds, self._end_rest)

    def _end_rest(self) -> None:
        self._is_resting = False
        self.adjust_reading()

    def _fail(self, *, is_whole: bool = False) -> None:
        response, self._response = self._response, None
        if response is not None:
            response.end(is_whole=is_whole)
        self.abort()
