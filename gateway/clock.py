"""The current time, and parsing of durations such as `15m` and of dates and times."""

import re
from datetime import UTC, datetime, timedelta

from gateway.errors import OperatorError

# A stored time that is further ahead than this was written under a wrong clock.
MAX_SKEW_SECONDS = 60

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"([0-9]{1,9})\s*([smhdw])")
_MAX_DURATION = timedelta(days=36500)
# Stricter than `fromisoformat`, which reads the offset in 2027-03-04+02:00 as a time of day.
_TIME = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)"
    r"(?:[T ](?P<time>\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)
_OFFSET_WITHOUT_SIGN = re.compile(r".*:\d\d(\.\d+)? \d\d:?\d\d")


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


def parse_since(text: str | None) -> datetime | None:
    """Parse the start of a time range: a duration before now, a date, or a date and a time."""
    return None if text is None else _parse_time(text, timedelta())


def parse_until(text: str | None) -> datetime | None:
    """Parse the end of a time range, which is excluded from it. A date includes its whole day."""
    return None if text is None else _parse_time(text, timedelta(days=1))


def lacks_zone(text: str) -> bool:
    """Return whether this is a date or a time with no zone, which is read as UTC."""
    match = _TIME.fullmatch(text.strip().upper())
    return match is not None and match["zone"] is None


def _parse_time(text: str, time_of_bare_date: timedelta) -> datetime:
    text = text.strip()
    if text == "0" or _DURATION.fullmatch(text.lower()):
        return utc_now() - parse_duration(text)
    match = _TIME.fullmatch(text.upper())
    if match is None:
        hint = " In a URL, write + as %2B." if _OFFSET_WITHOUT_SIGN.fullmatch(text[:80]) else ""
        raise OperatorError(
            f"{text[:80]!r} is not a duration or an ISO 8601 date. Write it like 90s, 7d, "
            f"2027-03-04, 2027-03-04T14:30 (in UTC) or 2027-03-04T14:30-03:00.{hint}"
        )
    zone = (match["zone"] or "Z").replace("UTC", "Z")
    try:
        moment = datetime.fromisoformat(f"{match['date']}T{match['time'] or '00:00'}{zone}")
        return (moment if match["time"] else moment + time_of_bare_date).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise OperatorError(f"{text[:80]!r} is not a valid date or time: {error}.") from None
