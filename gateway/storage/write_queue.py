"""The order in which writers get SQLite's one write lock.

SQLite has no queue: a blocked writer sleeps and retries, and can lose every time. So writers queue
here first. A priority writer is one that every call may wait for, such as the call log. The other
writers take turns, and the priority writers that are waiting go first between two turns.

Processes coordinate through advisory locks on the bytes of an empty file. Those only decide the
order, and SQLite's lock still protects the data, so a process that ignores them is safe.
"""

import asyncio
import os
import sys
import time
from contextlib import ExitStack, suppress
from enum import IntEnum
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_POLL_SECONDS = 0.002
_BLOCKED_AFTER_SECONDS = 0.05  # a priority writer that takes longer tells the other processes
# These bound the waits for another process, which may be suspended.
_TURN_TIMEOUT_SECONDS = 5
_PRIORITY_TIMEOUT_SECONDS = 0.5


class _Byte(IntEnum):
    TURN = 0  # locked by the one ordinary writer whose turn it is
    NEXT = 1  # locked by the one that waits for TURN, so that no process takes every turn
    PRIORITY = 2  # shared by the priority writers that are blocked


class WriteQueue:
    """Admits one of a process's writers at a time."""

    def __init__(self, lock_file: Path) -> None:
        self._file = _LockFile(lock_file)
        self._turn = asyncio.Lock()
        # It is first in, first out, and `_turn` lets only one ordinary writer wait for it.
        self._writing = asyncio.Lock()

    async def acquire(self, *, priority: bool) -> ExitStack:
        """Wait until this writer may write. Closing the result admits the next."""
        with ExitStack() as held:
            if not priority:
                await self._turn.acquire()
                held.callback(self._turn.release)
                held.callback(self._file.unlock, _Byte.TURN)
                await self._wait_for_other_processes()
            await self._writing.acquire()
            held.callback(self._writing.release)
            if priority:
                held.callback(self._file.unlock, _Byte.PRIORITY)
                timer = asyncio.get_running_loop().call_later(
                    _BLOCKED_AFTER_SECONDS, self._file.try_lock, _Byte.PRIORITY, True
                )
                held.callback(timer.cancel)
            return held.pop_all()

    def close(self) -> None:
        self._file.close()

    async def _wait_for_other_processes(self) -> None:
        deadline = time.monotonic() + _TURN_TIMEOUT_SECONDS
        try:
            await self._file.lock(_Byte.NEXT, deadline)
            await self._file.lock(_Byte.TURN, deadline)
        finally:
            self._file.unlock(_Byte.NEXT)
        await self._file.lock(_Byte.PRIORITY, time.monotonic() + _PRIORITY_TIMEOUT_SECONDS)
        self._file.unlock(_Byte.PRIORITY)


class _LockFile:
    """POSIX locks on single bytes. Where they are not available, every attempt succeeds."""

    def __init__(self, path: Path) -> None:
        self._descriptor: int | None = None
        with suppress(OSError):  # such as when a command run by another user has created it
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    async def lock(self, byte: _Byte, deadline: float) -> None:
        """Return with the lock, or without it at the deadline."""
        while not self.try_lock(byte) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    def try_lock(self, byte: _Byte, shared: bool = False) -> bool:
        if sys.platform != "win32" and self._descriptor is not None:
            mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            try:
                fcntl.lockf(self._descriptor, mode | fcntl.LOCK_NB, 1, byte)
            except (BlockingIOError, PermissionError):
                return False
        return True

    def unlock(self, byte: _Byte) -> None:
        if sys.platform != "win32" and self._descriptor is not None:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, byte)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
