"""The time range that a search of calls, runs or changes covers."""

from datetime import datetime

from sqlalchemy import ColumnElement

from gateway.errors import OperatorError


def check_range(since: datetime | None, until: datetime | None) -> None:
    if since and until and until <= since:
        raise OperatorError(
            f"The time range is empty: until ({until:%Y-%m-%d %H:%M:%S} UTC) must be after "
            f"since ({since:%Y-%m-%d %H:%M:%S} UTC)."
        )


def within(
    time: ColumnElement[datetime], since: datetime | None, until: datetime | None
) -> list[ColumnElement[bool]]:
    """Return the conditions for a range that includes `since` and excludes `until`."""
    check_range(since, until)
    return [*([time >= since] if since else []), *([time < until] if until else [])]
