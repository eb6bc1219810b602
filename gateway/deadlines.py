"""Time limits for the path that every call takes.

`asyncio.timeout` sets and clears a timer each time, and three of them were a fifth of a call's
CPU. These only join a set, which one timer sweeps while it has members. They are up to one sweep
late, and otherwise behave the same.
"""

import asyncio
import time
from types import TracebackType
from typing import Self

_SWEEP_SECONDS = 0.025


class _Sweeper:
    def __init__(self) -> None:
        self.deadlines: set[Deadline] = set()
        self.loop: asyncio.AbstractEventLoop | None = None  # where the next sweep is due

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        loop.call_later(_SWEEP_SECONDS, self._sweep, loop)

    def _sweep(self, loop: asyncio.AbstractEventLoop) -> None:
        now = time.monotonic()
        due = [deadline for deadline in self.deadlines if deadline.at <= now]
        self.deadlines.difference_update(due)
        self.loop = None
        if self.deadlines:
            self.start(loop)
        for deadline in due:
            deadline.on_expiry()


_sweeper = _Sweeper()


class Deadline:
    """`with Deadline(seconds):` raises TimeoutError if the block is still waiting by then."""

    __slots__ = ("_cancellations", "_task", "at", "expired")

    def __init__(self, seconds: float) -> None:
        self.at = time.monotonic() + seconds  # may be moved while the block runs
        self.expired = False
        self._task: asyncio.Task[object] | None = None

    def __enter__(self) -> Self:
        # Left to find the loop for itself, `current_task` makes a system call.
        task = asyncio.current_task(_sweeper.loop) if _sweeper.loop else None
        if task is None:
            task = asyncio.current_task()
            assert task is not None
            _sweeper.start(task.get_loop())
        self._task, self._cancellations = task, task.cancelling()
        _sweeper.deadlines.add(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        _sweeper.deadlines.discard(self)
        task, self._task = self._task, None
        if self.expired and task is not None:
            is_ours_alone = task.uncancel() <= self._cancellations
            if is_ours_alone and kind is asyncio.CancelledError:
                raise TimeoutError from None

    def on_expiry(self) -> None:
        self.interrupt()

    def interrupt(self) -> None:
        """End the block now, unless it has ended already."""
        if self._task is not None and not self.expired:
            self.expired = True
            self._task.cancel()
