"""Getting back the memory that large bodies took."""

import asyncio
import ctypes
import gc
import sys

_BYTES_BETWEEN_COLLECTIONS = 32 * 1024 * 1024
_QUIET_SECONDS = 1


class Heap:
    def __init__(self) -> None:
        self._uncollected = 0
        self._since_release = 0
        self._release: asyncio.TimerHandle | None = None

    def freed(self, size: int) -> None:
        """A refusal's traceback holds its body in a cycle, and Python collects by count alone."""
        loop = asyncio.get_running_loop()
        self._uncollected += size
        self._since_release += size
        if self._uncollected >= _BYTES_BETWEEN_COLLECTIONS:
            self._uncollected = 0
            loop.call_soon(gc.collect)
        if self._release is not None:
            self._release.cancel()
        if self._since_release >= _BYTES_BETWEEN_COLLECTIONS:
            self._release = loop.call_later(_QUIET_SECONDS, self._release_to_the_system)

    def _release_to_the_system(self) -> None:
        """glibc keeps what is freed. That halves a large call's CPU, so it may while more come."""
        self._uncollected = self._since_release = 0
        gc.collect()
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)
