"""Slowing the reading of a server that babbles, so that it cannot take the whole worker."""

import asyncio
import time


class ReadThrottle:
    def __init__(self, per_second: int) -> None:
        self._cost = 1 / per_second
        self._paid_until = 0.0

    def spend(self, count: float = 1) -> None:
        self._paid_until = max(self._paid_until, time.monotonic() - 1) + count * self._cost

    @property
    def seconds_ahead(self) -> float:
        return max(0, self._paid_until - time.monotonic())

    async def rest(self) -> None:
        """Call between reads. It always yields: a read that finds data waiting does not."""
        await asyncio.sleep(self.seconds_ahead)
