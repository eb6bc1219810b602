"""Exponential backoff for an upstream that keeps failing."""

import math
import time

from gateway.backends.mcp.errors import UpstreamError

_MIN_DELAY_SECONDS = 0.25
_MAX_DELAY_SECONDS = 5.0


class Backoff:
    """Fails calls at once for a delay after each failure, and doubles the delay each time."""

    def __init__(self) -> None:
        self._delay = 0.0
        self._until = 0.0
        self._last_error = ""
        self._retry_at: float | None = None  # as the upstream asked with its last error

    def check(self) -> None:
        """Raise the last error again if the delay has not passed."""
        if self._delay and time.monotonic() < self._until:
            seconds = self._retry_at and max(math.ceil(self._retry_at - time.monotonic()), 1)
            raise UpstreamError(self._last_error, int(seconds) if seconds else None)

    def fail(self, error: UpstreamError) -> None:
        # Calls that fail together count once.
        if time.monotonic() >= self._until:
            self._delay = min(self._delay * 2 or _MIN_DELAY_SECONDS, _MAX_DELAY_SECONDS)
            self._until = time.monotonic() + self._delay
        self._last_error = str(error)
        self._retry_at = None if error.retry_after is None else time.monotonic() + error.retry_after

    def reset(self) -> None:
        self._delay = self._until = 0.0
