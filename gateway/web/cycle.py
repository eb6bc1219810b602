"""One request on a connection: running the ASGI app for it, and writing its answer."""

import asyncio
import logging
from http import HTTPStatus
from typing import TYPE_CHECKING

from starlette.types import Message, Scope

from gateway.protocol.http_head import as_writes, join_lines

if TYPE_CHECKING:
    from gateway.web.connection import Connection

logger = logging.getLogger("gateway.web")

WHOLE_BODY = "gateway.body"  # in the scope, if all of it came before the app first asked for it

_STATUS_LINES = {s.value: b"HTTP/1.1 %d %b" % (s.value, s.phrase.encode()) for s in HTTPStatus}


def plain_answer(status: int, text: str) -> bytes:
    """A whole answer, the last on its connection."""
    headers = b"content-type: text/plain\r\ncontent-length: %d\r\nconnection: close" % len(text)
    return b"%b\r\n%b\r\n\r\n%b" % (_STATUS_LINES[status], headers, text.encode("ascii"))


class Cycle:
    has_begun = False  # whether the app has started its answer
    is_over = False  # answered in full, or the client has gone
    _is_asked = False  # whether the app has ever called `receive`
    _has_more = True  # of the body to come
    _has_news = False  # for `receive` to report
    _news: asyncio.Event | None = None
    _head = b""  # kept back to leave with the body
    _is_chunked = False

    def __init__(self, connection: "Connection", scope: Scope, keep_alive: bool) -> None:
        self.keep_alive = keep_alive
        self.body = bytearray()  # as far as it has come, and the app has not taken it
        self._connection = connection
        self._scope = scope

    def start(self) -> None:
        connection = self._connection
        self._task = connection.loop.create_task(self._run())
        connection.server.tasks.add(self._task)

    def add_to_body(self, piece: bytes) -> None:
        self.body += piece
        self._has_news = True
        if self._news is not None:
            self._news.set()

    def end_body(self) -> None:
        self._has_more, self._has_news = False, True
        if not self._is_asked:
            self._scope[WHOLE_BODY] = bytes(self.body)
        elif self._news is not None:
            self._news.set()

    def disconnect(self) -> None:
        self.is_over = True
        if self._news is not None:
            self._news.set()

    async def receive(self) -> Message:
        if not self._is_asked:
            if not (self.has_begun or self.is_over) and self._awaits_leave():
                self._connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self._is_asked = True
        while not (self._has_news or self.is_over):
            self._news = self._news or asyncio.Event()
            self._news.clear()
            await self._news.wait()
        if self.is_over:
            return {"type": "http.disconnect"}
        body, self.body, self._has_news = bytes(self.body), bytearray(), False
        self._connection.adjust_reading()
        return {"type": "http.request", "body": body, "more_body": self._has_more}

    async def send(self, message: Message) -> None:
        connection = self._connection
        if connection.drained is not None:
            await connection.drained.wait()
        if self.is_over or connection.transport.is_closing():
            return
        if not self.has_begun:
            self._begin(message["status"], message.get("headers", ()))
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
            connection.answered()

    def _begin(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        connection = self._connection
        fields = *connection.server.default_headers, *headers
        head = join_lines([_STATUS_LINES[status], *map(b": ".join, fields)])
        self.has_begun = True
        is_old = self._scope["http_version"] != "1.1"
        if head.find(b"\nconnection: close") > 0:
            self.keep_alive = False
        elif not self.keep_alive or is_old or connection.is_retiring or self._awaits_leave():
            self.keep_alive = False
            head += b"connection: close\r\n"
        if head.find(b"\ncontent-length: ") > 0 or status in (204, 304):
            self._head = head + b"\r\n"
            return
        self._is_chunked = not is_old
        connection.transport.write(
            head + (b"\r\n" if is_old else b"transfer-encoding: chunked\r\n\r\n")
        )

    def _awaits_leave(self) -> bool:
        """Whether the client keeps its body back until it is told to go on."""
        if not self._has_more or self._is_asked or self._scope["http_version"] != "1.1":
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
            connection.server.tasks.discard(self._task)
            del self._task
            if not self.is_over and not connection.transport.is_closing():
                if not self.has_begun:
                    connection.transport.write(plain_answer(500, "Internal error."))
                connection.transport.close()
