"""Running the ASGI app for one request on a connection, and writing its response."""

import asyncio
import logging
from http import HTTPStatus
from typing import TYPE_CHECKING

from starlette.types import Message, Scope

from gateway.web.http_head import as_writes, join_lines

if TYPE_CHECKING:
    from gateway.web.connection import Connection

logger = logging.getLogger("gateway.web")

# The scope holds the body under this key if all of it arrived before the first `receive`.
WHOLE_BODY = "gateway.body"

_STATUS_LINES = {s.value: b"HTTP/1.1 %d %b" % (s.value, s.phrase.encode()) for s in HTTPStatus}


def plain_response(status: int, text: str) -> bytes:
    """Return a complete text response that closes the connection."""
    headers = b"content-type: text/plain\r\ncontent-length: %d\r\nconnection: close" % len(text)
    return b"%b\r\n%b\r\n\r\n%b" % (_STATUS_LINES[status], headers, text.encode("ascii"))


class AsgiRequest:
    """One HTTP request, with the `receive` and `send` callables that the app is given."""

    response_started = False
    is_finished = False  # the response is complete, or the client has disconnected
    _receive_called = False
    _more_body = True
    _has_event = False  # `receive` has something to return
    _event: asyncio.Event | None = None
    _head = b""  # buffered, to be written together with the body
    _is_chunked = False

    def __init__(self, connection: "Connection", scope: Scope, keep_alive: bool) -> None:
        self.keep_alive = keep_alive
        self.body = bytearray()  # received, and not yet read by the app
        self._connection = connection
        self._scope = scope

    def start(self) -> None:
        connection = self._connection
        self._task = connection.loop.create_task(self._run())
        connection.tasks.add(self._task)

    def append_body(self, piece: bytes) -> None:
        self.body += piece
        self._has_event = True
        if self._event is not None:
            self._event.set()

    def end_body(self) -> None:
        self._more_body, self._has_event = False, True
        if not self._receive_called:
            self._scope[WHOLE_BODY] = bytes(self.body)
        elif self._event is not None:
            self._event.set()

    def disconnect(self) -> None:
        self.is_finished = True
        if self._event is not None:
            self._event.set()

    async def receive(self) -> Message:
        if not self._receive_called:
            if not (self.response_started or self.is_finished) and self._expects_continue():
                self._connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self._receive_called = True
        while not (self._has_event or self.is_finished):
            self._event = self._event or asyncio.Event()
            self._event.clear()
            await self._event.wait()
        if self.is_finished:
            return {"type": "http.disconnect"}
        body, self.body, self._has_event = bytes(self.body), bytearray(), False
        self._connection.update_flow_control()
        return {"type": "http.request", "body": body, "more_body": self._more_body}

    async def send(self, message: Message) -> None:
        connection = self._connection
        if connection.drained is not None:
            await connection.drained.wait()
        if self.is_finished or connection.transport.is_closing():
            return
        if not self.response_started:
            self._start_response(message["status"], message.get("headers", ()))
            return
        body, is_last = message.get("body", b""), not message.get("more_body")
        if self._scope["method"] == "HEAD":
            body = b""
        elif self._is_chunked:
            body = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            body += b"0\r\n\r\n" if is_last else b""
        head, self._head = self._head, b""
        for piece in as_writes(head, body):
            connection.transport.write(piece)
        if is_last:
            self.disconnect()
            connection.on_response_complete()

    def _start_response(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        connection = self._connection
        fields = *connection.default_headers(), *headers
        head = join_lines([_STATUS_LINES[status], *map(b": ".join, fields)])
        self.response_started = True
        is_http_1_0 = self._scope["http_version"] != "1.1"
        if head.find(b"\nconnection: close") > 0:
            self.keep_alive = False
        elif (
            not self.keep_alive or is_http_1_0 or connection.is_draining or self._expects_continue()
        ):
            self.keep_alive = False
            head += b"connection: close\r\n"
        if head.find(b"\ncontent-length: ") > 0 or status in (204, 304):
            self._head = head + b"\r\n"
            return
        self._is_chunked = not is_http_1_0
        connection.transport.write(
            head + (b"\r\n" if is_http_1_0 else b"transfer-encoding: chunked\r\n\r\n")
        )

    def _expects_continue(self) -> bool:
        """Return whether the client sent `Expect: 100-continue` and is still waiting for it."""
        if not self._more_body or self._receive_called or self._scope["http_version"] != "1.1":
            return False
        headers = self._scope["headers"]
        return any(
            name == b"expect" and value.lower() == b"100-continue" for name, value in headers
        )

    async def _run(self) -> None:
        connection = self._connection
        try:
            await connection.app(self._scope, self.receive, self.send)
        except Exception:
            logger.exception("Internal error in a request")
        finally:
            connection.tasks.discard(self._task)
            del self._task
            if not self.is_finished and not connection.transport.is_closing():
                if not self.response_started:
                    connection.transport.write(plain_response(500, "Internal error."))
                connection.transport.close()
