"""Lines in and out of descriptors.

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


async def read_lines(descriptor: int, most_bytes: int) -> AsyncIterator[Line]:
    """All but the blank ones. The last needs no line break."""
    thread, splitter = Threads("stdin"), LineSplitter(most_bytes)
    while chunk := await thread.run(partial(_read, descriptor)):
        for line in splitter.feed(chunk):
            if line.too_long or line.text.strip():
                yield line
    if (last := splitter.take_unfinished()).strip():
        yield Line(last)


class LineWriter:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._thread = Threads("stdout")
        self._turn = asyncio.Lock()
        self.broken = asyncio.Event()  # nobody reads any more

    async def write(self, message: object) -> None:
        """A line that has been begun is finished, even if its sender is cancelled."""
        line = jsontext.encode(message) + b"\n"
        await self._turn.acquire()
        await asyncio.shield(background.share(self._write_in_turn(line), "stdout"))

    async def flush(self) -> None:
        async with self._turn:
            pass

    async def _write_in_turn(self, line: bytes) -> None:
        try:
            await self._thread.run(partial(_write, self._descriptor, line))
        except OSError:
            self.broken.set()
        finally:
            self._turn.release()


def _read(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, _CHUNK_BYTES)
        except BlockingIOError:  # the parent handed over a non-blocking descriptor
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
