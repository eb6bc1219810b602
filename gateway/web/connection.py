"""A client's HTTP/1.1 connection, which replaces uvicorn's own class. llhttp does the parsing.

uvicorn's class costs a fifth of a call's CPU. It also accepts headers of any size, waits for them
forever, discards a refused body for as long as it keeps coming, and buffers a response that nobody
reads.
"""

import asyncio
from collections import deque
from typing import Any, cast
from urllib.parse import unquote

import httptools

from gateway.web import open_files
from gateway.web.asgi_request import AsgiRequest, plain_response
from gateway.web.http_head import MAX_HEAD_BYTES
from gateway.web.uvicorn_internals import UvicornProtocol

_MAX_UNREAD_BYTES = 64 * 1024  # of a body; reading pauses beyond this
_MAX_PIPELINED = 100
_HEADER_TIMEOUT_SECONDS = 10
_CHECKS_PER_HEADER_TIMEOUT = 4


class Connection(UvicornProtocol):
    """One client's HTTP/1.1 connection.

    A slow periodic timer checks its timeouts, so that a request needs no timer of its own.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.drained: asyncio.Event | None = None  # exists while the write buffer is full
        self._parser: httptools.HttpRequestParser | None = self._new_parser()
        self._target = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._header_bytes = 0  # since the last piece of a body, so trailers count too
        self._receiving: AsgiRequest | None = None  # the request whose body is still being received
        self._requests: deque[AsgiRequest] = deque()  # the first is being served
        self._is_reading = True
        self._has_had_request = False
        self._idle_seconds = self._incomplete_seconds = self._stalled_seconds = 0.0
        self._unsent_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._scope = self.connection_scope(self.transport)
        self._header_timeout = min(_HEADER_TIMEOUT_SECONDS, self.keep_alive_seconds)
        self._timer = self.loop.call_later(
            self._header_timeout / _CHECKS_PER_HEADER_TIMEOUT, self._check_timeouts
        )
        if not open_files.has_room_for(self.register()):
            self.unregister()
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.unregister()
        self._timer.cancel()
        self._parser = self._receiving = None
        while self._requests:
            self._requests.pop().disconnect()
        self.resume_writing()

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        while data and self._parser is not None:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self._reject("This is not a valid HTTP request.")
                break
        if self._header_bytes > MAX_HEAD_BYTES:
            self._reject("The request's headers are larger than 64 KiB.")

    def pause_writing(self) -> None:
        self.drained = asyncio.Event()

    def resume_writing(self) -> None:
        self._stalled_seconds = 0
        if self.drained is not None:
            self.drained.set()
            self.drained = None

    # Parser callbacks

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        name, value = name.lower(), value.rstrip()
        if name == b"transfer-encoding" and value.lower() != b"chunked":
            # llhttp accepts "gzip, chunked", and would deliver the body still compressed.
            raise ValueError("unsupported transfer coding")
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        parser = self._parser
        assert parser is not None
        if self.transport.is_closing():
            raise ConnectionError  # stop parsing, since no response could be sent
        if parser.should_upgrade():
            return
        path, _, query = self._target.partition(b"?")
        if not path.startswith(b"/"):
            path = httptools.parse_url(path).path or b"/"
        text = path.decode("ascii")
        scope: dict[str, Any] = {
            **self._scope,
            "http_version": parser.get_http_version(),
            "method": parser.get_method().decode(),
            "path": self.root_path + (unquote(text) if "%" in text else text),
            "raw_path": path,
            "query_string": query,
            "headers": self._headers,
            "state": self.app_state.copy(),
        }
        # Trailers go into a new list, so that they cannot be mistaken for headers.
        self._target, self._headers, self._header_bytes = b"", [], 0
        self._idle_seconds = self._incomplete_seconds = 0
        self._has_had_request = True
        request = self._receiving = AsgiRequest(self, scope, parser.should_keep_alive())
        self._requests.append(request)
        if len(self._requests) == 1:
            request.start()
        elif len(self._requests) > _MAX_PIPELINED:
            self.transport.abort()
        else:
            self.update_flow_control()

    def on_body(self, piece: bytes) -> None:
        self._header_bytes = 0
        request = self._receiving
        if request is not None and not request.is_finished:
            request.append_body(piece)
            if len(request.body) > _MAX_UNREAD_BYTES:
                self.update_flow_control()

    def on_message_complete(self) -> None:
        request, self._receiving = self._receiving, None
        if request is not None:
            self._header_bytes = 0
            self._headers.clear()
            request.end_body()
            if request.is_finished and not request.keep_alive:
                self.transport.close()

    # Called by AsgiRequest

    def update_flow_control(self) -> None:
        """Pause reading while pipelined requests or too much of a body are waiting for the app."""
        requests = self._requests
        has_room = not requests or (
            len(requests) == 1 and len(requests[0].body) <= _MAX_UNREAD_BYTES
        )
        if has_room != self._is_reading and not self.transport.is_closing():
            self._is_reading = has_room
            (self.transport.resume_reading if has_room else self.transport.pause_reading)()

    def on_response_complete(self) -> None:
        self.count_request()
        request = self._requests.popleft()
        if request.keep_alive:
            if self._requests:
                self._requests[0].start()
        elif request is not self._receiving:
            self.transport.close()
        elif self.transport.can_write_eof():
            # Closing while a body is still arriving would reset the connection, and the client
            # would lose the response.
            self.transport.write_eof()
        if not self._is_reading:
            self.update_flow_control()

    def shutdown(self) -> None:
        if self._requests:
            self._requests[0].keep_alive = False
        else:
            self.transport.close()

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(cast(Any, self))
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # such data is ignored
        return parser

    def _without_upgrade(self, rest: bytes) -> bytes:
        """Start a new parser, and return the request without its Upgrade header to feed to it.

        Java's client offers h2c, and llhttp skips the body of a request that asks for an upgrade.
        """
        assert self._parser is not None
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        if method == b"CONNECT":
            self._reject("This is not a proxy.")
            return b""
        lines = [b"%b: %b\r\n" % field for field in self._headers if field[0] != b"upgrade"]
        head = b"%b %b HTTP/%b\r\n%b\r\n" % (method, self._target, version, b"".join(lines))
        self._parser, self._target, self._headers = self._new_parser(), b"", []
        return head + rest

    def _reject(self, problem: str) -> None:
        complete = [request for request in self._requests if request is not self._receiving]
        if complete and self._header_bytes <= MAX_HEAD_BYTES:
            complete[-1].keep_alive = False  # answer the complete requests, and then close
            return
        needs_response = not complete and not (self._receiving and self._receiving.response_started)
        if needs_response and not self.transport.is_closing():
            self.transport.write(plain_response(400, problem))
        self.transport.close()

    def _check_timeouts(self) -> None:
        step, timeout = self._header_timeout / _CHECKS_PER_HEADER_TIMEOUT, self.keep_alive_seconds
        self._timer = self.loop.call_later(step, self._check_timeouts)
        unsent = self.transport.get_write_buffer_size()
        is_stalled = unsent and unsent == self._unsent_bytes
        self._unsent_bytes, self._stalled_seconds = (
            unsent,
            self._stalled_seconds + step if is_stalled else 0,
        )
        if not self._requests:
            self._idle_seconds += step
            # Waiting for a first request, the rest of a head, or an answered request's body.
            is_incomplete = (
                not self._has_had_request or self._header_bytes or self._receiving is not None
            )
            self._incomplete_seconds = self._incomplete_seconds + step if is_incomplete else 0
        if self._stalled_seconds > timeout:
            self.transport.abort()
        elif self._incomplete_seconds > self._header_timeout or (
            self._idle_seconds > timeout and not self._incomplete_seconds
        ):
            self.transport.close()
