"""Rationing by address, in this worker's memory, for callers that have no key to count by."""

import ipaddress
import time
from collections import OrderedDict

_MAX_ADDRESSES = 50_000


class Throttle:
    """Each address may spend `allowance` at once, and earns it back evenly over `seconds`."""

    def __init__(self) -> None:
        # For each address: when its allowance is whole again, and when it may next spend.
        self._debts: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def take(self, address: str, allowance: int, seconds: float) -> float:
        """Spend one and return 0, or return the seconds until that is possible."""
        now = time.monotonic()
        holder = _holder(address)
        whole_at, next_at = self._debts.get(holder, (now, now))
        if next_at > now:
            return next_at - now
        cost = seconds / allowance
        whole_at = max(whole_at, now) + cost
        self._debts[holder] = whole_at, whole_at + cost - seconds
        self._debts.move_to_end(holder)
        if len(self._debts) > _MAX_ADDRESSES:
            self._debts.popitem(last=False)
        return 0

    def is_spent(self, address: str) -> bool:
        return self._debts.get(_holder(address), (0, 0))[1] > time.monotonic()


def _holder(address: str) -> str:
    """One IPv6 subscriber holds a whole /64."""
    if ":" not in address:
        return address
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or int(parsed) >> 64)
