"""Leaving a failing server alone for longer and longer, while its callers fail at once."""

import time

from gateway.backends.mcp.errors import UpstreamError

_FIRST_SECONDS = 0.25
_LONGEST_SECONDS = 5.0


class Backoff:
    def __init__(self) -> None:
        self._pause = 0.0
        self._until = 0.0
        self._problem = ""

    def check(self) -> None:
        if self._pause and time.monotonic() < self._until:
            raise UpstreamError(self._problem)

    def fail(self, fault: UpstreamError) -> None:
        # Calls that fail together count once.
        if time.monotonic() >= self._until:
            self._pause = min(self._pause * 2 or _FIRST_SECONDS, _LONGEST_SECONDS)
            self._until = time.monotonic() + self._pause
        self._problem = str(fault)

    def reset(self) -> None:
        self._pause = self._until = 0.0
