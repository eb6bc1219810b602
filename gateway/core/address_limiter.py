"""Rate limits by IP address, in this worker's memory, for callers that have no key."""

import ipaddress
import time
from collections import OrderedDict

_MAX_ADDRESSES = 50_000


class AddressLimiter:
    """A token bucket for each address: it holds `limit` tokens, and refills over `seconds`."""

    def __init__(self) -> None:
        # For each address: when its bucket is full again, and when it next has a token.
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def take(self, address: str, limit: int, seconds: float) -> float:
        """Take a token and return 0, or return the seconds until there is one."""
        now = time.monotonic()
        key = _bucket_key(address)
        full_at, next_at = self._buckets.get(key, (now, now))
        if next_at > now:
            return next_at - now
        cost = seconds / limit
        full_at = max(full_at, now) + cost
        self._buckets[key] = full_at, full_at + cost - seconds
        self._buckets.move_to_end(key)
        if len(self._buckets) > _MAX_ADDRESSES:
            self._buckets.popitem(last=False)
        return 0

    def is_exhausted(self, address: str) -> bool:
        return self._buckets.get(_bucket_key(address), (0, 0))[1] > time.monotonic()


def _bucket_key(address: str) -> str:
    """An IPv6 subscriber has a whole /64, so those addresses share a bucket."""
    if ":" not in address:
        return address
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or int(parsed) >> 64)
