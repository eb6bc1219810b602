"""Read a response's body at a limited rate, and decompress it in bounded pieces."""

import asyncio
import math
import time
import zlib
from collections.abc import Awaitable, Callable
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Self

import aiohttp

from gateway.http_client.connector import read_available
from gateway.http_client.errors import HttpError, disconnected
from gateway.read_throttle import ReadThrottle

CHUNKS_PER_SECOND = 20_000

# This many bytes take as much CPU to read as one more chunk does.
_BYTES_PER_CHUNK, _GZIP_BYTES_PER_CHUNK = 4096, 1024
_READ_BYTES = 1024 * 1024
_GZIP_INPUT_BYTES = 16 * 1024
_DRAIN_SECONDS = 1
_MAX_RETRY_SECONDS = 366 * 86_400


class Response:
    """A response whose body is still arriving. Read it to its end, release it or close it."""

    def __init__(self, response: aiohttp.ClientResponse, throttle: ReadThrottle) -> None:
        self.status = response.status
        self.headers = response.headers
        self._response = response
        self._throttle = throttle
        encoding = self.headers.get("Content-Encoding", "")
        self._encoding = encoding.strip().lower().removesuffix("identity")
        self._decompressor: Any = None
        self._unread = bytearray()

    @property
    def size(self) -> int | None:
        """The size of the body once it is read, if the headers give that."""
        return None if self._encoding else self._response.content_length

    @property
    def retry_after(self) -> int | None:
        """The seconds that `Retry-After` asks for, as a number or as a date."""
        value = self.headers.get("Retry-After", "").strip()
        try:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value)
            return max(math.ceil(seconds), 0) if seconds < _MAX_RETRY_SECONDS else None
        except (ValueError, OverflowError):
            return None

    def buffered_body(self, max_bytes: int) -> bytes | None:
        """Return the whole body if it is small and needs no waiting. If not, `read` it."""
        content, size = self._response.content, self.size
        if size is None or size > max_bytes or self._throttle.delay:
            return None
        if not content.is_eof() or content.exception() is not None:
            return None
        self._count(size, chunks=1)
        return content.read_nowait()

    async def read(
        self, max_bytes: int, on_progress: Callable[[int], Awaitable[None]] | None = None
    ) -> bytes:
        """Return the whole body. Raise HttpError if, decompressed, it is over `max_bytes`.

        `on_progress` is given the size so far, and reading pauses until it returns.
        """
        pieces, size = [], 0
        while piece := await self.read_some(_READ_BYTES):
            pieces.append(piece)
            size += len(piece)
            if size > max_bytes:
                raise HttpError("too_large", f"sent more than {max_bytes} bytes in one answer")
            if on_progress is not None:
                await on_progress(size)
        return b"".join(pieces)

    async def read_some(self, max_bytes: int) -> bytes:
        """Return the next part of the body, or b"" at its end. Raise HttpError if it is cut off."""
        if self._encoding not in ("", "gzip"):
            raise HttpError("encoding", "compressed its answer with something other than gzip")
        while True:
            if not self._unread:
                received = await self._receive()
                if not self._encoding and len(received) <= max_bytes:
                    return received
                if not received:
                    return self._decompress(max_bytes)  # zlib may still hold some output
                self._unread += received
            if piece := self._decompress(max_bytes) if self._encoding else self._take(max_bytes):
                return piece
            await asyncio.sleep(0)  # that part of the gzip stream was empty

    def release(self) -> None:
        """Give the body a moment to end, so that the connection can be used again."""
        if not self._response.closed:
            asyncio.get_running_loop().call_later(_DRAIN_SECONDS, self.close)

    def close(self) -> None:
        """Close the connection, unless the whole body has arrived."""
        if not self._response.closed:
            self._response.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _receive(self) -> bytes:
        if self._response.content.at_eof():
            return b""
        if self._throttle.delay:
            await self._throttle.wait()
        try:
            received, chunks = await read_available(self._response.content)
        except aiohttp.ClientError:
            raise disconnected() from None
        self._count(len(received), chunks)
        return received

    def _count(self, size: int, chunks: int) -> None:
        if chunks > 1 or size > _GZIP_BYTES_PER_CHUNK:  # small responses are not limited
            bytes_per_chunk = _GZIP_BYTES_PER_CHUNK if self._encoding else _BYTES_PER_CHUNK
            self._throttle.spend(chunks + size / bytes_per_chunk)

    def _take(self, max_bytes: int) -> bytes:
        piece = bytes(self._unread[:max_bytes])
        del self._unread[:max_bytes]
        return piece

    def _decompress(self, max_bytes: int) -> bytes:
        if self._decompressor is None or self._decompressor.eof:  # one member may follow another
            self._decompressor = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            piece: bytes = self._decompressor.decompress(self._take(_GZIP_INPUT_BYTES), max_bytes)
        except zlib.error:
            raise disconnected() from None
        self._unread[:0] = self._decompressor.unused_data or self._decompressor.unconsumed_tail
        return piece
