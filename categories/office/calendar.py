"""The calendar tools."""

import datetime as dt
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, Field
from sqlalchemy import Row

from categories.office import calendar_texts as texts
from categories.office.dates import parse_date
from categories.office.settings import Settings
from categories.office.store import Calendar, event_id_of, overlapping, starting_within
from categories.office.texts import join_with_and, quoted
from categories.office.times import parse_time
from gateway import Caller, Reply, ToolError, Transaction

PAGE_SIZE = 200
_MAX_CONFLICTS = 20
_MINUTE = dt.timedelta(minutes=1)

ShortText = Annotated[str, Field(max_length=100)]
Minutes = Annotated[int, Field(gt=0, le=366 * 24 * 60)]
Attendees = Annotated[list[Annotated[str, Field(max_length=254)]], Field(max_length=100)]


class Event(BaseModel):
    event_id: str
    title: str
    date: str
    date_iso: dt.date
    time: str
    duration_minutes: int
    attendees: list[str]
    description: str


class Created(Event):
    conflicts: list[str] = Field(description="The ids of the first events that it overlaps.")


class Events(BaseModel):
    date: str | None
    date_iso: dt.date | None
    events: list[Event]
    total: int


class Availability(BaseModel):
    date: str
    date_iso: dt.date
    duration_minutes: int
    available_slots: list[str]


class Deleted(BaseModel):
    event_id: str
    deleted: bool


async def calendar_create_event(
    *,
    title: Annotated[str, Field(min_length=1, max_length=500)],
    date: ShortText,
    time: ShortText,
    duration_minutes: Minutes,
    attendees: Attendees | None = None,
    description: Annotated[str, Field(max_length=10_000)] | None = None,
    caller: Caller,
    settings: Settings,
    db: Transaction,
) -> Reply[Created]:
    """Put an event in the caller's calendar, even if it overlaps others.

    Args:
        title: What the event is.
        date: The day, such as 2027-03-04, "tomorrow" or "Friday"; also in Portuguese or Spanish.
        time: When it starts, in the office's time zone, such as 14:00, 14h30 or 2pm.
        duration_minutes: How long it lasts.
        attendees: Names or e-mail addresses. Nothing is sent to them.
        description: Notes on the event.
    """
    locale, calendar = caller.locale, Calendar(db, caller)
    day, clock = parse_date(date, settings.today(), locale), parse_time(time, locale)
    start = _instant(day, clock, settings)
    if start is None:
        raise texts.SKIPPED.error(locale, time=f"{clock:%H:%M}", day=day, zone=settings.timezone)
    end = start + duration_minutes * _MINUTE
    number = await calendar.next_number()
    if caller.agent is None and await calendar.count() >= settings.anonymous_events:
        raise texts.FULL.error(locale, maximum=settings.anonymous_events)
    others = await calendar.find(overlapping(start, end), limit=_MAX_CONFLICTS)
    event = Created(
        event_id=event_id_of(number),
        title=title,
        date=date,
        date_iso=day,
        time=f"{clock:%H:%M}",
        duration_minutes=duration_minutes,
        attendees=attendees or [],
        description=description or "",
        conflicts=[event_id_of(other.number) for other in others],
    )
    stored = event.model_dump(include={"title", "attendees", "description"})
    await calendar.add(number=number, typed_date=date, starts_at=start, ends_at=end, **stored)
    text = texts.CREATED.render(locale, event_id=event.event_id, event=_describe(event, locale))
    if event.conflicts:
        text += texts.OVERLAPS.render(locale, others=join_with_and(locale, event.conflicts))
    return Reply(event, text)


async def calendar_list_events(
    *,
    date: ShortText | None = None,
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0,
    caller: Caller,
    settings: Settings,
    db: Transaction,
) -> Reply[Events]:
    """List the events in the caller's calendar, earliest first, 200 at a time.

    Args:
        date: Only those that start on this day, such as 2027-03-04 or "tomorrow".
        offset: How many to skip.
    """
    locale, calendar = caller.locale, Calendar(db, caller)
    day, where = None, []
    if date and date.strip():
        day = parse_date(date, settings.today(), locale)
        midnight = dt.datetime.combine(day, dt.time(), settings.timezone)
        where.append(starting_within(midnight, midnight + dt.timedelta(days=1)))
    rows = await calendar.find(*where, limit=PAGE_SIZE, offset=offset)
    found = [_event_from(row, date if day else None, locale, settings) for row in rows]
    total = await calendar.count(*where)
    if found:
        lines = [f"- {event.event_id}: {_describe(event, locale)}" for event in found]
        if total > (seen := offset + len(found)):
            lines.append(texts.MORE.render(locale, more=total - seen, offset=seen))
        text = "\n".join([texts.EVENTS.render(locale), *lines])
    else:
        text = (texts.NONE_ON if day else texts.NONE).render(locale, date=date)
    return Reply(Events(date=date, date_iso=day, events=found, total=total), text)


async def calendar_check_availability(
    date: ShortText, duration_minutes: Minutes, caller: Caller, settings: Settings, db: Transaction
) -> Reply[Availability]:
    """Find the start times on a day at which a meeting would overlap none of the caller's events.

    Args:
        date: The day, such as 2027-03-04, "tomorrow" or "Friday"; also in Portuguese or Spanish.
        duration_minutes: How long the meeting would last.
    """
    locale, calendar = caller.locale, Calendar(db, caller)
    day, free = parse_date(date, settings.today(), locale), []
    for slot in sorted(set(settings.slots)):
        start = _instant(day, slot, settings)
        if start and not await calendar.has_any(
            overlapping(start, start + duration_minutes * _MINUTE)
        ):
            free.append(f"{slot:%H:%M}")
    result = Availability(
        date=date, date_iso=day, duration_minutes=duration_minutes, available_slots=free
    )
    if not free:
        return Reply(result, texts.NO_SLOTS.render(locale, date=date))
    return Reply(result, texts.SLOTS.render(locale, date=date, slots=join_with_and(locale, free)))


async def calendar_delete_event(
    event_id: ShortText, caller: Caller, db: Transaction
) -> Reply[Deleted]:
    """Remove an event from the caller's calendar.

    Args:
        event_id: Its id, such as evt_1.
    """
    if not await Calendar(db, caller).remove(event_id.strip().lower()):
        raise texts.NOT_FOUND.error(caller.locale, event_id=quoted(event_id))
    text = texts.DELETED.render(caller.locale, event_id=event_id)
    return Reply(Deleted(event_id=event_id, deleted=True), text)


def _instant(day: dt.date, clock: dt.time, settings: Settings) -> dt.datetime | None:
    """Return the time in UTC, where adding minutes is exact, or None if DST skips it."""
    instant = dt.datetime.combine(day, clock, settings.timezone).astimezone(dt.UTC)
    return instant if instant.astimezone(settings.timezone).time() == clock else None


def _event_from(row: Row[Any], asked_for: str | None, locale: str, settings: Settings) -> Event:
    start = row.starts_at.astimezone(settings.timezone)
    return Event(
        event_id=event_id_of(row.number),
        title=row.title,
        date=asked_for or _display_date(row.typed_date, start.date(), locale, settings),
        date_iso=start.date(),
        time=f"{start:%H:%M}",
        duration_minutes=(row.ends_at - row.starts_at) // _MINUTE,
        attendees=row.attendees,
        description=row.description,
    )


def _display_date(typed: str, day: dt.date, locale: str, settings: Settings) -> str:
    """Return the date as typed while it still means `day`: "tomorrow" goes stale after a day."""
    with suppress(ToolError):
        if parse_date(typed, settings.today(), locale) == day:
            return typed
    return day.isoformat()


def _describe(event: Event, locale: str) -> str:
    """Describe the event on one line, so that a title cannot look like another list entry."""
    return " ".join(texts.EVENT.render(locale, **event.model_dump()).splitlines())
