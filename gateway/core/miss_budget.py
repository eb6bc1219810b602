"""Bounding how often unknown names make the gateway read an upstream's list again."""

import math
import time

_BURST = 5
_INTERVAL_SECONDS = 1


class MissBudget:
    """A token bucket for the reads of one list that unknown names cause."""

    def __init__(self) -> None:
        self._full_at = -math.inf

    def take(self) -> bool:
        """Return whether the list may be read now, and count the read if so."""
        now = time.monotonic()
        full_at = max(self._full_at, now) + _INTERVAL_SECONDS
        if is_allowed := full_at <= now + _BURST * _INTERVAL_SECONDS:
            self._full_at = full_at
        return is_allowed
