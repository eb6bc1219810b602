"""The tools for events."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from sqlalchemy import delete, exists, func, insert, select, true, tuple_

from categories.events.fields import (
    Count,
    Id,
    Line,
    LongText,
    PageSize,
    TimeText,
    Title,
    ZoneName,
    invalid,
    parse_instant,
)
from categories.events.settings import Settings
from categories.events.tables import events, find, lock, rsvps, update_row
from categories.events.views import Event, EventPage, EventStatus, EventSummary
from gateway import Caller, Reply, ToolError, Transaction


async def list_events(
    db: Transaction,
    status: EventStatus | None = None,
    limit: PageSize = 20,
    cursor: Id | None = None,
) -> Reply[EventPage]:
    """List events: upcoming and active ones soonest first, otherwise latest first.

    Args:
        status: Only events that have not begun (upcoming), are under way (active) or are over
            (past). Leave it out for all.
        limit: The most events on one page.
        cursor: The next_cursor of the page before.
    """
    now = datetime.now(UTC)
    matching = {
        None: true(),
        "upcoming": events.c.starts_at > now,
        "active": (events.c.starts_at <= now) & (events.c.ends_at > now),
        "past": events.c.ends_at <= now,
    }[status]
    forwards = status in ("upcoming", "active")
    order = events.c.starts_at, events.c.id
    query = select(events).where(matching).order_by(*(c if forwards else c.desc() for c in order))
    if cursor is not None:
        last = (await find(db, events, cursor)).starts_at, cursor
        query = query.where(tuple_(*order) > last if forwards else tuple_(*order) < last)
    rows = (await db.execute(query.limit(limit + 1))).all()
    page = EventPage(
        events=[EventSummary.of(row, now) for row in rows[:limit]],
        total=await db.scalar(select(func.count()).select_from(events).where(matching)) or 0,
        next_cursor=rows[limit - 1].id if len(rows) > limit else None,
    )
    return Reply(page, page.text(f"{status} events" if status else "events", page.events))


async def get_event(event_id: Id, db: Transaction, caller: Caller) -> Reply[Event]:
    """Read one event, with its description and how many are attending.

    Args:
        event_id: The event's id, from list_events.
    """
    row = await find(db, events, event_id)
    event = Event.of(row, datetime.now(UTC), attending=await _is_attending(db, event_id, caller))
    lines = [event.line(), f"Created by {event.created_by}."]
    if caller.agent is not None:
        lines.append("You have a place." if event.attending else "You have no place.")
    if event.description:
        lines.append(f"Description: {event.description}")
    return Reply(event, "\n".join(lines))


async def create_event(
    db: Transaction,
    caller: Caller,
    settings: Settings,
    title: Title,
    starts_at: TimeText,
    ends_at: TimeText | None = None,
    timezone: ZoneName | None = None,
    description: LongText = "",
    location: Line = "",
    capacity: Count | None = None,
) -> Reply[Event]:
    """Create an event, which anyone who can list events will see.

    Args:
        title: Its name.
        starts_at: When it begins, in ISO 8601, such as 2030-03-04T18:30. With no offset, it is
            local time in the event's time zone.
        ends_at: When it ends, written the same way. By default, an hour after it begins.
        timezone: Its IANA time zone, such as Europe/Lisbon. By default, the gateway's.
        description: What it is about.
        location: A place or a link.
        capacity: The most agents that can attend. By default there is no limit.
    """
    zone = ZoneInfo(timezone or settings.timezone)
    start = parse_instant("starts_at", starts_at, zone)
    end = start + timedelta(hours=1) if ends_at is None else parse_instant("ends_at", ends_at, zone)
    if end <= start:
        raise invalid("'ends_at' must be later than 'starts_at'.")
    now = datetime.now(UTC)
    new = insert(events).values(
        title=title,
        description=description,
        location=location,
        starts_at=start,
        ends_at=end,
        timezone=zone.key,
        capacity=capacity,
        attendees=0,
        created_by=caller.agent,
        created_at=now,
    )
    event = Event.of((await db.execute(new.returning(events))).one(), now, attending=False)
    return Reply(event, f"Created. {event.line()}")


async def rsvp_event(
    event_id: Id, db: Transaction, caller: Caller, attending: bool = True
) -> Reply[Event]:
    """Take a place at an event that is not over, or give it up. Repeating it changes nothing.

    Args:
        event_id: The event's id, from list_events.
        attending: True takes a place, and false gives it up.
    """
    row = await lock(db, events, event_id)
    now = datetime.now(UTC)
    if now >= row.ends_at:
        raise ToolError(f"Event {event_id} is over.")
    was_attending = await _is_attending(db, event_id, caller)
    if attending and not was_attending:
        if row.capacity is not None and row.attendees >= row.capacity:
            raise ToolError(f"Event {event_id} is full: its capacity is {row.capacity}.")
        await db.execute(
            insert(rsvps).values(event_id=event_id, agent=caller.agent, created_at=now)
        )
        row = await update_row(db, events, event_id, attendees=row.attendees + 1)
    elif was_attending and not attending:
        await db.execute(delete(rsvps).filter_by(event_id=event_id, agent=caller.agent))
        row = await update_row(db, events, event_id, attendees=row.attendees - 1)
    event = Event.of(row, now, attending=attending)
    return Reply(event, f"You have {'a' if attending else 'no'} place. {event.line()}")


async def _is_attending(db: Transaction, event_id: int, caller: Caller) -> bool:
    place = exists().where(rsvps.c.event_id == event_id, rsvps.c.agent == caller.agent)
    return bool(await db.scalar(select(place)))
