"""An HTTP answer as it arrives."""

import asyncio
import zlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gateway.backends.mcp.transports.connection import Connection

_DRAINING_SECONDS = 1
_GZIP = zlib.MAX_WBITS | 16


class Response:
    """Unless it is read to its end, it must be released or closed."""

    status = 0  # until the headers have come
    encoding = b""  # none, or as the server names it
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
            if piece := self._unpack(most) if self.encoding else self._take(most):
                return piece
            if self.unread:
                await asyncio.sleep(0.001)  # that part of the gzip stream held nothing
            elif self._connection is not None:
                self._connection.adjust_reading()
                self._news = self._connection.loop.create_future()
                await self._news
            elif self._is_whole:
                return b""
            else:
                raise ConnectionError

    def buffered_body(self) -> bytes | None:
        """The rest of the body, if it has all come and needs no unpacking."""
        return bytes(self.unread) if self._is_whole and not self.encoding else None

    def release(self) -> None:
        """A stream's end follows its answer closely, and then the connection can be used again."""
        if self._connection is not None:
            self._connection.loop.call_later(_DRAINING_SECONDS, self.close)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.abort()

    # What its connection calls

    def begin(self, status: int) -> None:
        self.status = status
        if encoding := self.fields.get(b"content-encoding"):
            self.encoding = encoding.strip().lower().removesuffix(b"identity")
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
        piece = bytes(self.unread[:most])
        del self.unread[:most]
        return piece

    def _unpack(self, most: int) -> bytes:
        if self._unzip is None or self._unzip.eof:  # one member may follow another
            self._unzip = zlib.decompressobj(_GZIP)
        try:
            piece: bytes = self._unzip.decompress(self._take(16 * 1024), most)
        except zlib.error:
            raise ConnectionError from None
        self.unread[:0] = self._unzip.unused_data or self._unzip.unconsumed_tail
        return piece
