"""The store of limits. A subject is an agent's name, or `role:NAME`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Column, Row, Select, bindparam, delete, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway import jsontext
from gateway.audit.changes import record_changes
from gateway.clock import utc_now
from gateway.core.grant import PERIOD_SECONDS
from gateway.core.patterns import parse_pattern
from gateway.errors import NotFound, OperatorError
from gateway.limits.reservations import current_window, role_limits_counted_for
from gateway.storage import Database
from gateway.storage.access_version import access_transaction
from gateway.storage.locks import database_time
from gateway.storage.portable import one_page, upsert
from gateway.storage.subjects import ROLE_PREFIX, require_subject, role_of
from gateway.storage.tables import identities, limits, role_limit_counts, role_limits, role_members

_RATE = re.compile(rf"([0-9]{{1,12}}) */ *({'|'.join(PERIOD_SECONDS)})")


@dataclass(frozen=True, slots=True)
class StoredLimit:
    """A limit as it is stored, with its usage in the current window.

    A role's limit has the agent `role:NAME`, and its usage is that of the member who used most.
    """

    id: int
    agent: str
    pattern: str
    calls: int
    period: str
    used: int  # in this window, including calls that workers have reserved
    resets_at: datetime

    def __str__(self) -> str:
        return f"{self.calls}/{self.period} on {self.pattern}"


class SubjectLimit(NamedTuple):
    """A limit as an operator sets it. A subject has one for each pattern and period."""

    subject: str
    pattern: str
    calls: int
    period: str


async def set_limit(
    database: Database, subject: str, rate: str, pattern: str = "*", *, actor: str
) -> StoredLimit:
    """Replace the limit that has this pattern and period, and keep what it has counted."""
    new = SubjectLimit(subject, str(parse_pattern(pattern)), *parse_rate(rate))
    async with access_transaction(database) as connection:
        await require_subject(connection, subject)
        await upsert_limits(connection, [new], actor)
        found = await _read(database, connection, *_holder(subject))
    return next(one for one in found if (one.pattern, one.period) == (new.pattern, new.period))


async def remove_limits(
    database: Database, subject: str, pattern: str = "*", period: str | None = None, *, actor: str
) -> list[StoredLimit]:
    """Remove the limits that were set on this pattern, of one period or of all."""
    async with access_transaction(database) as connection:
        await require_subject(connection, subject)
        found = await _read(database, connection, *_holder(subject))
        removed = [one for one in found if one.pattern == pattern and period in (None, one.period)]
        if not removed:
            which = f"limit by the {period}" if period else "limit"
            raise NotFound(f"{subject} has no {which} on {pattern!r}. See: gateway limit list")
        old = [SubjectLimit(subject, one.pattern, one.calls, one.period) for one in removed]
        await delete_limits(connection, old, actor)
        return removed


async def upsert_limits(
    connection: AsyncConnection, new: Sequence[SubjectLimit], actor: str
) -> None:
    """Set and record checked limits. One that replaces another keeps what that has counted."""
    now = utc_now()
    for holder, rows in _rows_by_holder(new).items():
        uncounted = {"window_start": 0, "taken": 0} if holder is limits.c.agent else {}
        query = upsert(connection, role_limits if holder is role_limits.c.role else limits)
        replacing = query.on_conflict_do_update(
            index_elements=[holder.name, "pattern", "period"], set_={"calls": query.excluded.calls}
        )
        await connection.execute(replacing, [row | uncounted | {"created_at": now} for row in rows])
    await _record(connection, actor, "limit.set", new)


async def delete_limits(
    connection: AsyncConnection, old: Sequence[SubjectLimit], actor: str
) -> None:
    """Remove and record limits that their subjects have."""
    for holder, rows in _rows_by_holder(old).items():
        names = holder.name, "pattern", "period"
        is_wanted = [holder.table.c[name] == bindparam(name) for name in names]
        keys = [{name: row[name] for name in names} for row in rows]
        if holder is role_limits.c.role:
            ids = select(role_limits.c.id).where(*is_wanted)
            counts = delete(role_limit_counts).where(role_limit_counts.c.limit_id.in_(ids))
            await connection.execute(counts, keys)
        await connection.execute(delete(holder.table).where(*is_wanted), keys)
    await _record(connection, actor, "limit.remove", old)


async def all_limits(connection: AsyncConnection) -> list[SubjectLimit]:
    """Return the limits of every agent, and then those of every role, oldest first."""
    found = []
    for holder, prefix in ((limits.c.agent, ""), (role_limits.c.role, ROLE_PREFIX)):
        columns = holder.table.c
        query = select(holder, columns.pattern, columns.calls, columns.period).order_by(columns.id)
        rows = await connection.execute(query)
        found += [SubjectLimit(prefix + name, *rest) for name, *rest in rows]
    return found


async def list_limits(
    database: Database,
    subject: str | None = None,
    *,
    after: int | None = None,
    limit: int | None = None,
) -> list[StoredLimit]:
    """List one subject's limits, or every agent's own."""
    async with database.engine.connect() as connection:
        if subject is None:
            return await _read(database, connection, limits.c.agent, None, after, limit)
        await require_subject(connection, subject)
        return await _read(database, connection, *_holder(subject), after, limit)


async def list_role_limits(database: Database) -> list[StoredLimit]:
    async with database.engine.connect() as connection:
        return await _read(database, connection, role_limits.c.role, None)


async def inherited_limits(database: Database, agent: str) -> list[StoredLimit]:
    """Return the limits of an agent's assigned and last matched roles, with its own usage."""
    assigned = select(role_members.c.role).filter_by(agent=agent)
    query = role_limits_counted_for(agent).add_columns(database_time(database).label("now"))
    async with database.engine.connect() as connection:
        matched = await connection.scalar(select(identities.c.roles).filter_by(agent=agent))
        role = role_limits.c.role
        query = query.where(role.in_(assigned) | role.in_(jsontext.decode(matched or "[]")))
        rows = await connection.execute(query.order_by(role_limits.c.role, role_limits.c.id))
    return [_stored(row, -row.id, ROLE_PREFIX + row.role) for row in rows]


async def exhausted_limit(
    database: Database, agent: str, category: str, tool: str
) -> StoredLimit | None:
    """Return the limit that would refuse this call now; of several, the last to reset."""
    exhausted = [
        limit
        for limit in await list_limits(database, agent) + await inherited_limits(database, agent)
        if limit.used >= limit.calls and parse_pattern(limit.pattern).matches(category, tool)
    ]
    return max(exhausted, key=lambda limit: limit.resets_at, default=None)


def parse_rate(text: str) -> tuple[int, str]:
    """Return the calls and the period of a text such as 100/minute."""
    match = _RATE.fullmatch(text.strip().lower())
    if match is None:
        raise OperatorError(
            f"{text[:40]!r} is not a limit. Write it like 100/minute, "
            "by the second, minute, hour or day."
        )
    if not int(match[1]):
        raise OperatorError("A limit is 1 or more. To allow none, add a grant with --deny.")
    return int(match[1]), match[2]


def _holder(subject: str) -> tuple[Column[str], str]:
    """Return the column that names a subject, in the table for its kind, and its value there."""
    role = role_of(subject)
    return (limits.c.agent, subject) if role is None else (role_limits.c.role, role)


def _rows_by_holder(some: Sequence[SubjectLimit]) -> dict[Column[str], list[dict[str, Any]]]:
    rows = defaultdict(list)
    for limit in some:
        holder, name = _holder(limit.subject)
        rows[holder].append({holder.name: name, **_detail(limit)})
    return rows


def _detail(limit: SubjectLimit) -> dict[str, Any]:
    return {"calls": limit.calls, "pattern": limit.pattern, "period": limit.period}


async def _record(
    connection: AsyncConnection, actor: str, action: str, changed: Sequence[SubjectLimit]
) -> None:
    await record_changes(
        connection, actor, [(action, one.subject, _detail(one)) for one in changed]
    )


async def _read(
    database: Database,
    connection: AsyncConnection,
    holder: Column[str],
    name: str | None,
    after: int | None = None,
    limit: int | None = None,
) -> list[StoredLimit]:
    is_role = holder is role_limits.c.role
    query = _role_limits_with_highest_count() if is_role else select(limits)
    query = query.add_columns(database_time(database).label("now"))
    if name is not None:
        query = query.where(holder == name)
    query = one_page(query.order_by(holder, holder.table.c.id), holder.table.c.id, after, limit)
    return [
        _stored(row, row.id, ROLE_PREFIX + row.role if is_role else row.agent)
        for row in await connection.execute(query)
    ]


def _role_limits_with_highest_count() -> Select[*tuple[Any, ...]]:
    count = role_limit_counts.c
    latest = (count.window_start.desc(), count.taken.desc())
    highest = [
        select(column).where(count.limit_id == role_limits.c.id).order_by(*latest).limit(1)
        for column in (count.window_start, count.taken)
    ]
    start, taken = (func.coalesce(one.scalar_subquery(), 0) for one in highest)
    return select(role_limits, start.label("window_start"), taken.label("taken"))


def _stored(row: Row[Any], limit_id: int, subject: str) -> StoredLimit:
    start, used = current_window(row, row.now)
    end = datetime.fromtimestamp(start + PERIOD_SECONDS[row.period], UTC)
    return StoredLimit(limit_id, subject, row.pattern, row.calls, row.period, used, end)
