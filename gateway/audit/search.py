"""Reading the call log: one call, a page, everything, or what arrives next."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, func, or_, select

from gateway import jsontext
from gateway.audit.rows import COLUMNS, OUTCOMES
from gateway.errors import NotFound, OperatorError, did_you_mean
from gateway.jsontext import JsonObject
from gateway.storage import Database
from gateway.storage.portable import storable
from gateway.storage.tables import calls

_PAGE = 200
_POLL_SECONDS = 0.25
_LATEST_COMMIT_SECONDS = 15  # how long after its number was drawn a row may still appear


@dataclass(frozen=True, slots=True)
class CallFilter:
    agent: str | None = None
    category: str | None = None
    tool: str | None = None
    outcome: str | None = None
    parent_id: str | None = None
    since: datetime | None = None

    def __post_init__(self) -> None:
        if self.outcome is not None and self.outcome not in OUTCOMES:
            hint = did_you_mean(self.outcome, OUTCOMES) or f" They are: {', '.join(OUTCOMES)}."
            raise OperatorError(f"{self.outcome!r} is not an outcome.{hint}")

    def conditions(self) -> list[ColumnElement[bool]]:
        conditions = [
            calls.c[name] == storable(value)
            for name in ("agent", "category", "outcome", "parent_id")
            if (value := getattr(self, name)) is not None
        ]
        if self.tool is not None:
            conditions.append(_is_tool(storable(self.tool)))
        return conditions if self.since is None else [*conditions, calls.c.time >= self.since]


def _is_tool(name: str) -> ColumnElement[bool]:
    """By its own name, which may hold a slash, or as grants write it: category/tool."""
    category, slash, tool = name.partition("/")
    bare = calls.c.tool == name
    return bare | ((calls.c.category == category) & (calls.c.tool == tool)) if slash else bare


async def get_call(database: Database, call_id: str) -> JsonObject:
    rows = await _fetch(database, select(calls).where(calls.c.id == storable(call_id)))
    if not rows:
        raise NotFound(f"There is no call {call_id[:40]!r} in the log. It may have expired.")
    return _as_json(rows[0])


def why_arguments_incomplete(call: JsonObject) -> str | None:
    """Whether a call's arguments were "cut", "masked" or "absent". None if they are as sent."""
    for loss in ("cut", "masked"):
        if call[f"arguments_{loss}"]:
            return loss
    # A stored result shows that bodies were kept, and so that the arguments were null.
    return "absent" if call["arguments"] is None and call["result"] is None else None


async def list_calls(
    database: Database, where: CallFilter, *, limit: int, before: str | None = None
) -> list[JsonObject]:
    """Newest first. `before` is the id of the last call of the previous page."""
    query = select(calls).where(*where.conditions())
    if before is not None:
        last = await get_call(database, before)
        is_earlier = or_(calls.c.time < last["time"], calls.c.id < last["id"])
        query = query.where(calls.c.time <= last["time"], is_earlier)
    query = query.order_by(calls.c.time.desc(), calls.c.id.desc()).limit(limit)
    return [_as_json(row) for row in await _fetch(database, query)]


async def all_calls(database: Database, where: CallFilter) -> AsyncIterator[JsonObject]:
    """Oldest first, a page in memory at a time, up to the last call logged when it began."""
    query = select(calls).where(*where.conditions(), calls.c.seq <= await _last_seq(database))
    page = query = query.order_by(calls.c.time, calls.c.id).limit(_PAGE)
    while rows := await _fetch(database, page):
        for row in rows:
            yield _as_json(row)
        last = rows[-1]
        is_later = or_(calls.c.time > last.time, calls.c.id > last.id)
        page = query.where(calls.c.time >= last.time, is_later)


async def follow_calls(database: Database, where: CallFilter) -> AsyncIterator[JsonObject]:
    """Calls as they are logged, from when this returns."""
    return _follow(database, where.conditions(), await _last_seq(database))


async def _follow(
    database: Database, conditions: list[ColumnElement[bool]], settled: int
) -> AsyncIterator[JsonObject]:
    # Workers commit out of order, so a stretch behind the newest row is looked at again.
    shown: set[int] = set()
    newest_at: deque[tuple[float, int]] = deque()
    while True:
        newest_at.append((time.monotonic(), await _last_seq(database)))
        recent = await _fetch(
            database, select(calls.c.seq).where(calls.c.seq > settled, *conditions)
        )
        fresh = sorted({row.seq for row in recent} - shown)
        shown.update(fresh)
        for start in range(0, len(fresh), _PAGE):
            page = select(calls).where(calls.c.seq.in_(fresh[start : start + _PAGE]))
            for row in await _fetch(database, page.order_by(calls.c.seq)):
                yield _as_json(row)
        while newest_at and newest_at[0][0] < time.monotonic() - _LATEST_COMMIT_SECONDS:
            settled = newest_at.popleft()[1]
        shown = {seq for seq in shown if seq > settled}
        await asyncio.sleep(_POLL_SECONDS)


async def _last_seq(database: Database) -> int:
    return int((await _fetch(database, select(func.max(calls.c.seq))))[0][0] or 0)


async def _fetch(database: Database, query: Select[Any]) -> list[Row[Any]]:
    async with database.engine.connect() as connection:
        return list(await connection.execute(query))


def _as_json(row: Row[Any]) -> JsonObject:
    """A body that was cut stays text; any other is given as the value that it was."""
    stored = row._mapping
    call = {name: stored[name] for name in COLUMNS}
    for body in ("arguments", "result"):
        if call[body] is not None and not call[f"{body}_cut"]:
            with suppress(jsontext.NotJson):
                call[body] = jsontext.decode(call[body])
    return call
