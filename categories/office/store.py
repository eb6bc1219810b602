"""Calendar storage."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, delete, exists, func, insert, select

from categories.office.tables import calendars, events
from gateway import Caller, DeletedAgent, Transaction, upsert

_EVENT_ID = re.compile(r"evt_([1-9][0-9]{0,17})")


def event_id_of(number: int) -> str:
    return f"evt_{number}"


async def delete_calendar(db: Transaction, agent: DeletedAgent) -> None:
    """Delete an agent's calendar, which nobody else could read."""
    # The calendar's row comes first, since a call that is adding an event has it locked.
    for table in (calendars, events):
        await db.execute(delete(table).where(table.c.owner == agent.name))


class Calendar:
    """One caller's calendar. Every statement is restricted to its owner's rows."""

    def __init__(self, db: Transaction, caller: Caller) -> None:
        self._db = db
        self._owner = caller.agent or ""
        self._is_own = events.c.owner == self._owner

    async def next_number(self) -> int:
        """Allocate a unique event number. This locks the calendar until the transaction ends."""
        incremented = {"last_number": calendars.c.last_number + 1}
        statement = (
            upsert(self._db, calendars)
            .values(owner=self._owner, last_number=1)
            .on_conflict_do_update(index_elements=["owner"], set_=incremented)
            .returning(calendars.c.last_number)
        )
        return int((await self._db.execute(statement)).scalar_one())

    async def add(self, **columns: object) -> None:
        await self._db.execute(insert(events).values(owner=self._owner, **columns))

    async def remove(self, event_id: str) -> bool:
        match = _EVENT_ID.fullmatch(event_id)
        if match is None:
            return False
        statement = delete(events).where(self._is_own, events.c.number == int(match[1]))
        return (await self._db.execute(statement)).rowcount > 0

    async def count(self, *where: ColumnElement[bool]) -> int:
        return await self._db.scalar(select(func.count()).where(self._is_own, *where)) or 0

    async def has_any(self, *where: ColumnElement[bool]) -> bool:
        return bool(await self._db.scalar(select(exists().where(self._is_own, *where))))

    async def find(
        self, *where: ColumnElement[bool], limit: int, offset: int = 0
    ) -> Sequence[Row[Any]]:
        in_order: Select[Any] = select(events).order_by(events.c.starts_at, events.c.number)
        statement = in_order.where(self._is_own, *where).limit(limit).offset(offset)
        return (await self._db.execute(statement)).all()


def overlapping(start: datetime, end: datetime) -> ColumnElement[bool]:
    return (events.c.starts_at < end) & (events.c.ends_at > start)


def starting_within(start: datetime, end: datetime) -> ColumnElement[bool]:
    return (events.c.starts_at >= start) & (events.c.starts_at < end)
