"""Timestamps, durations and time zones as CEL defines them.

The library keeps a timestamp's offset and ignores whatever follows a duration, so it is given only
the canonical text that these functions return. Text also keeps nanoseconds, as `datetime` does not.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OFFSET = re.compile(r"([+-]?)([01][0-9]|2[0-3]):([0-5][0-9])")
_TIMESTAMP = re.compile(
    r"(\d{4}-\d\d-\d\d[Tt ](?:[01]\d|2[0-3]):\d\d:\d\d)"
    r"(?:\.(\d{1,9})\d{0,30})?([Zz]|[+-]\d\d:\d\d)",
    re.ASCII,
)
_SECOND = 10**9
_HOUR = 3600 * _SECOND
_UNITS = {
    "ns": 1,
    **dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), 1000),
    "ms": 10**6,
    "s": _SECOND,
    "m": 60 * _SECOND,
    "h": _HOUR,
}
# The repetitions are bounded, since a rule may read thousands of durations in one call.
_DURATION_PART = re.compile(
    rf"(?=\.?[0-9])([0-9]{{0,20}})(?:\.([0-9]{{0,20}}))?({'|'.join(_UNITS)})"
)
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_DURATION_PART.pattern}){{1,6}})")

time_zones = cache(available_timezones)


def utc_timestamp(value: object) -> str:
    """Return RFC 3339 text, or a number of seconds since 1970, as RFC 3339 text in UTC."""
    if type(value) is int:
        moment, fraction = _EPOCH + timedelta(seconds=value), ""
    elif isinstance(value, str) and (found := _TIMESTAMP.fullmatch(value)):
        zone = UTC if found[3] in "Zz" else time_zone(found[3])
        moment, fraction = datetime.fromisoformat(found[1]).replace(tzinfo=zone), found[2] or ""
    else:
        raise ValueError("not a timestamp")
    whole = moment.astimezone(UTC).replace(tzinfo=None).isoformat()
    return f"{whole}{_decimals(fraction)}Z"


def unix_seconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(seconds=1)


def exact_duration(text: object) -> str:
    """Return a duration in parts so small that the library, which reads doubles, rounds none."""
    nanoseconds = _nanoseconds(text)
    hours, rest = divmod(abs(nanoseconds), _HOUR)
    return f"{'-' * (nanoseconds < 0)}{hours}h{rest}ns"


def duration_in_seconds(since_epoch: str) -> str:
    """Format the time from 1970 to this timestamp. The library misprints negative durations."""
    whole, _, fraction = utc_timestamp(since_epoch).removesuffix("Z").partition(".")
    total = unix_seconds(datetime.fromisoformat(whole + "Z")) * _SECOND + int(f"{fraction:0<9}")
    seconds, rest = divmod(abs(total), _SECOND)
    return f"{'-' * (total < 0)}{seconds}{_decimals(f'{rest:09}')}s"


def _nanoseconds(text: object) -> int:
    if not (isinstance(text, str) and _DURATION.fullmatch(text)):
        raise ValueError("not a duration")
    total: int = sum(
        int(whole + decimals) * _UNITS[unit] // 10 ** len(decimals)
        for whole, decimals, unit in _DURATION_PART.findall(text)
    )
    if total >= 2**63:
        raise ValueError("out of range")
    return -total if text.startswith("-") else total


def _decimals(digits: str) -> str:
    return f".{digits}".rstrip("0").rstrip(".")


def is_time_zone(name: str) -> bool:
    return bool(_OFFSET.fullmatch(name)) or name in time_zones()


def time_zone(name: str) -> tzinfo:
    if found := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3]))
        return timezone(-offset if found[1] == "-" else offset)
    return ZoneInfo(name)


def _in_zone(read: Callable[[datetime], int]) -> Callable[[datetime, str], int]:
    return lambda moment, zone: read(moment.astimezone(time_zone(zone)))


# The library has these without a zone only. As CEL defines them, most count from 0.
CLOCK_FUNCTIONS = {
    "getFullYear": _in_zone(lambda moment: moment.year),
    "getMonth": _in_zone(lambda moment: moment.month - 1),
    "getDate": _in_zone(lambda moment: moment.day),
    "getDayOfMonth": _in_zone(lambda moment: moment.day - 1),
    "getDayOfYear": _in_zone(lambda moment: moment.timetuple().tm_yday - 1),
    "getDayOfWeek": _in_zone(lambda moment: moment.isoweekday() % 7),
    "getHours": _in_zone(lambda moment: moment.hour),
    "getMinutes": _in_zone(lambda moment: moment.minute),
    "getSeconds": _in_zone(lambda moment: moment.second),
    "getMilliseconds": _in_zone(lambda moment: moment.microsecond // 1000),
}
