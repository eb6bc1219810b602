"""Cheap timeouts for the path that every call takes.

`asyncio.timeout` sets and cancels a timer on each use, and three uses were a fifth of a call's CPU
time. A Deadline only adds itself to a set, which one shared timer sweeps while it is not empty. It
fires up to one sweep late, and otherwise behaves the same.
"""

import asyncio
import time
from types import TracebackType
from typing import Self

_SWEEP_SECONDS = 0.025


class _Sweeper:
    def __init__(self) -> None:
        self.deadlines: set[Deadline] = set()
        self.loop: asyncio.AbstractEventLoop | None = None  # the loop that runs the next sweep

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
    """A context manager that raises TimeoutError if its block is still waiting at the deadline."""

    __slots__ = ("_cancellations", "_task", "at", "expired")

    def __init__(self, seconds: float) -> None:
        self.at = time.monotonic() + seconds  # may be moved while the block runs
        self.expired = False
        self._task: asyncio.Task[object] | None = None

    def __enter__(self) -> Self:
        # Without a loop argument, `current_task` makes a system call.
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
            is_only_cancellation = task.uncancel() <= self._cancellations
            if is_only_cancellation and kind is asyncio.CancelledError:
                raise TimeoutError from None

    def on_expiry(self) -> None:
        """Handle the deadline's passing. A subclass may do something other than interrupt."""
        self.interrupt()

    def interrupt(self) -> None:
        """End the block now, unless it has ended already."""
        if self._task is not None and not self.expired:
            self.expired = True
            self._task.cancel()
