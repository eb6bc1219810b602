"""Rate-limit reads from a server, so that a flood cannot take all of a worker's CPU."""

import asyncio
import time


class ReadThrottle:
    """A rate limit that delays the reader, and allows a burst of one second's worth."""

    def __init__(self, per_second: int) -> None:
        self._seconds_each = 1 / per_second
        self._next_read_at = 0.0

    def spend(self, count: float = 1) -> None:
        start = max(self._next_read_at, time.monotonic() - 1)
        self._next_read_at = start + count * self._seconds_each

    @property
    def delay(self) -> float:
        """The number of seconds until the next read is within the rate."""
        return max(0, self._next_read_at - time.monotonic())

    async def wait(self) -> None:
        """Call between reads. It always yields, which a read that finds data waiting does not."""
        await asyncio.sleep(self.delay)
