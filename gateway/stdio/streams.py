"""Reading and writing lines on file descriptors.

The I/O runs on threads: an event loop cannot watch a file, and making a terminal non-blocking
would change it for the shell too.
"""

import asyncio
import os
import select
from collections.abc import AsyncIterator
from functools import partial

from gateway import background, jsontext
from gateway.protocol.splitting import Line, LineSplitter
from gateway.threads import Threads

_CHUNK_BYTES = 256 * 1024


async def read_lines(descriptor: int, max_bytes: int) -> AsyncIterator[Line]:
    """Yield every line that is not blank. The last one needs no line break."""
    thread, splitter = Threads("stdin"), LineSplitter(max_bytes)
    while chunk := await thread.run(partial(_read, descriptor)):
        for line in splitter.feed(chunk):
            if line.too_long or line.text.strip():
                yield line
    if (last := splitter.take_unfinished()).strip():
        yield Line(last)


class LineWriter:
    """Writes JSON messages to a descriptor, one whole line at a time."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._thread = Threads("stdout")
        self._lock = asyncio.Lock()
        self.broken = asyncio.Event()  # the reader has closed its end

    async def write(self, message: object) -> None:
        """Write one message. A started line is finished even if the caller is cancelled."""
        line = jsontext.encode(message) + b"\n"
        await self._lock.acquire()
        await asyncio.shield(background.share(self._write_and_unlock(line), "stdout"))

    async def flush(self) -> None:
        async with self._lock:
            pass

    async def _write_and_unlock(self, line: bytes) -> None:
        try:
            await self._thread.run(partial(_write, self._descriptor, line))
        except OSError:
            self.broken.set()
        finally:
            self._lock.release()


def _read(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, _CHUNK_BYTES)
        except BlockingIOError:  # the parent passed a non-blocking descriptor
            select.select([descriptor], [], [])
        except OSError:  # a terminal that has hung up, or a socket that was reset
            return b""


def _write(descriptor: int, line: bytes) -> None:
    unwritten = memoryview(line)
    while unwritten:
        try:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
