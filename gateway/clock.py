"""The current time, and parsing of durations such as `15m`."""

import re
from datetime import UTC, datetime, timedelta

from gateway.errors import OperatorError

# A stored time that is further ahead than this was written under a wrong clock.
MAX_SKEW_SECONDS = 60

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"([0-9]{1,9})\s*([smhdw])")
_MAX_DURATION = timedelta(days=36500)


def utc_now() -> datetime:
    return datetime.now(UTC)


def parse_duration(text: str) -> timedelta:
    if text.strip() == "0":
        return timedelta()
    match = _DURATION.fullmatch(text.strip().lower())
    if match is None:
        raise OperatorError(f"{text!r} is not a duration. Write it like 90s, 15m, 1h, 30d or 2w.")
    seconds = int(match[1]) * _UNIT_SECONDS[match[2]]
    if seconds > _MAX_DURATION.total_seconds():
        raise OperatorError(f"{text!r} is longer than a hundred years.")
    return timedelta(seconds=seconds)
