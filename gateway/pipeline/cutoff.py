"""Ending the requests that outlast a shutdown, so that each still gets an error and a log row."""

import asyncio
from collections.abc import Iterable

from gateway.protocol.errors import Reason, Refusal


class Cutoff:
    """Cancels requests' tasks, and tells those cancellations from all others."""

    def __init__(self) -> None:
        self.has_passed = False
        self._interrupted: set[asyncio.Task[None]] = set()

    def interrupt(self, tasks: Iterable[asyncio.Task[None]]) -> None:
        self.has_passed = True
        self._interrupted |= {task for task in tasks if task.cancel()}

    def claim(self) -> Refusal | None:
        """Undo the current task's cancellation if it came from here, and return what to answer."""
        task = asyncio.current_task()
        if task is None or task not in self._interrupted:
            return None
        self._interrupted.remove(task)
        task.uncancel()
        message = "The gateway shut down during this request, which may have done part of its work."
        return Refusal(Reason.INTERRUPTED, message)


def not_started() -> Refusal:
    message = "The gateway is shutting down, and did not start this request. Send it again."
    return Refusal(Reason.UNAVAILABLE, message, retry_after=1)
