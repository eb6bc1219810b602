"""Reclaiming the memory that large requests and answers used."""

import asyncio
import ctypes
import gc
import sys

_BYTES_BETWEEN_COLLECTIONS = 32 * 1024 * 1024
_IDLE_SECONDS = 1


class MemoryReclaimer:
    """Runs the garbage collector and trims the heap after large bodies, for the whole process."""

    def __init__(self) -> None:
        self._uncollected = 0
        self._untrimmed = 0
        self._trim_timer: asyncio.TimerHandle | None = None

    def freed(self, size: int) -> None:
        """Count a finished body, and collect garbage once enough bytes have been counted.

        A refusal's traceback keeps its body in a reference cycle, and Python schedules collections
        by the number of objects, not by their size.
        """
        loop = asyncio.get_running_loop()
        self._uncollected += size
        self._untrimmed += size
        if self._uncollected >= _BYTES_BETWEEN_COLLECTIONS:
            self._uncollected = 0
            loop.call_soon(gc.collect)
        if self._trim_timer is not None:
            self._trim_timer.cancel()
        if self._untrimmed >= _BYTES_BETWEEN_COLLECTIONS:
            self._trim_timer = loop.call_later(_IDLE_SECONDS, self._trim)

    def _trim(self) -> None:
        """Trim only when idle: glibc's reuse of freed memory halves a large call's CPU time."""
        self._uncollected = self._untrimmed = 0
        gc.collect()
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)
