"""How long to wait before listening again to a category whose stream has ended."""

import time

_LONGEST_SECONDS = 30


def next_pause(last: float, began: float, *, shortest: float) -> float:
    """Twice the last pause, unless there was none or the attempt made at `began` lasted well."""
    was_brief = time.monotonic() - began < _LONGEST_SECONDS
    return min(last * 2, _LONGEST_SECONDS) if last and was_brief else shortest
