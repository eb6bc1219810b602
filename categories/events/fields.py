"""Argument types that the tools share, each limited to what the database can store."""

from datetime import UTC, datetime
from functools import cache
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, Field, StringConstraints

from gateway import ToolError

_YEARS = range(1970, 3000)


def _one_line(text: str) -> str:
    """Collapse whitespace, since a line break in a title would look like another list entry."""
    return " ".join(text.split())


def _not_blank(text: str) -> str:
    if not any(char.isprintable() and not char.isspace() for char in text):
        raise ValueError("it must not be blank")
    return text


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def _zone_name(typed: str) -> str:
    name = _zones().get(typed.strip().lower().replace(" ", "_"))
    if name is None:
        raise ValueError("should be an IANA time zone, such as Europe/Lisbon or UTC")
    return name


Id = Annotated[int, Field(ge=1, le=2**53 - 1)]  # the largest that every JSON reader keeps exact
Count = Annotated[int, Field(ge=1, le=1_000_000)]
PageSize = Annotated[int, Field(ge=1, le=100)]
Line = Annotated[str, Field(max_length=200), AfterValidator(_one_line)]
Title = Annotated[Line, AfterValidator(_not_blank)]
LongText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=5000)]
TimeText = Annotated[str, Field(max_length=50)]
ZoneName = Annotated[str, Field(max_length=64), AfterValidator(_zone_name)]


def parse_instant(parameter: str, text: str, zone: ZoneInfo) -> datetime:
    """Parse an ISO 8601 time and return it in UTC. With no offset, it is local time in `zone`."""
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise invalid(f"'{parameter}' is not a time. Write it like 2030-03-04T18:30.") from None
    if time.year not in _YEARS:
        raise invalid(f"'{parameter}' must be in the years {_YEARS[0]} to {_YEARS[-1]}.")
    if time.tzinfo is not None:
        return time.astimezone(UTC)
    first, second = (time.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.timestamp() > second.timestamp():
        raise invalid(f"'{parameter}' does not exist in {zone}: the clocks skip that time.")
    if first.timestamp() < second.timestamp():
        choices = f"{first.isoformat()} or {second.isoformat()}"
        raise invalid(f"'{parameter}' happens twice in {zone}. Send {choices}.")
    return first.astimezone(UTC)


def invalid(message: str) -> ToolError:
    return ToolError(message, code="invalid_arguments")
