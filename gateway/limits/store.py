"""The store of limits: setting, removing and reading them."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.audit.changes import record_change
from gateway.clock import utc_now
from gateway.core.grant import PERIOD_SECONDS, Limit
from gateway.core.patterns import parse_pattern
from gateway.errors import NotFound, OperatorError
from gateway.limits.reservations import current_window
from gateway.storage import Database
from gateway.storage.access_version import access_transaction
from gateway.storage.agents import require_agent
from gateway.storage.locks import database_time
from gateway.storage.portable import one_page, storable, upsert
from gateway.storage.tables import limits

_RATE = re.compile(rf"([0-9]{{1,12}}) */ *({'|'.join(PERIOD_SECONDS)})")


@dataclass(frozen=True, slots=True)
class StoredLimit:
    """A limit as it is stored, with its usage in the current window."""

    id: int
    agent: str
    pattern: str
    calls: int
    period: str
    used: int  # in this window, including calls that workers have reserved
    resets_at: datetime

    def __str__(self) -> str:
        return f"{self.calls}/{self.period} on {self.pattern}"


async def set_limit(
    database: Database, agent: str, rate: str, pattern: str = "*", *, actor: str
) -> StoredLimit:
    """Replace the limit that has this pattern and period, and keep what it has counted."""
    calls, period = _parse_rate(rate)
    key = {"pattern": str(parse_pattern(pattern)), "period": period}
    async with access_transaction(database) as connection:
        await require_agent(connection, agent)
        new = upsert(connection, limits).values(
            agent=agent, calls=calls, created_at=utc_now(), window_start=0, taken=0, **key
        )
        await connection.execute(
            new.on_conflict_do_update(index_elements=["agent", *key], set_={"calls": calls})
        )
        await record_change(connection, actor, "limit.set", agent, calls=calls, **key)
        return (await _read(database, connection, agent=agent, **key))[0]


async def remove_limits(
    database: Database, agent: str, pattern: str = "*", period: str | None = None, *, actor: str
) -> list[StoredLimit]:
    """Remove the limits that were set on this pattern, of one period or of all."""
    async with access_transaction(database) as connection:
        await require_agent(connection, agent)
        found = await _read(database, connection, agent=agent, pattern=storable(pattern))
        removed = [limit for limit in found if period in (None, limit.period)]
        if not removed:
            which = f"limit by the {period}" if period else "limit"
            raise NotFound(f"{agent} has no {which} on {pattern!r}. See: gateway limit list")
        for limit in removed:
            await connection.execute(delete(limits).filter_by(id=limit.id))
            detail = {"calls": limit.calls, "pattern": limit.pattern, "period": limit.period}
            await record_change(connection, actor, "limit.remove", agent, **detail)
        return removed


async def list_limits(
    database: Database,
    agent: str | None = None,
    *,
    after: int | None = None,
    limit: int | None = None,
) -> list[StoredLimit]:
    async with database.engine.connect() as connection:
        if agent is None:
            return await _read(database, connection, after, limit)
        await require_agent(connection, agent)
        return await _read(database, connection, after, limit, agent=agent)


async def exhausted_limit(
    database: Database, agent: str, category: str, tool: str
) -> StoredLimit | None:
    """Return the limit that would refuse this call now; of several, the last to reset."""
    exhausted = [
        limit
        for limit in await list_limits(database, agent)
        if limit.used >= limit.calls and parse_pattern(limit.pattern).matches(category, tool)
    ]
    return max(exhausted, key=lambda limit: limit.resets_at, default=None)


async def read_limits(connection: AsyncConnection, agent: str) -> tuple[Limit, ...]:
    rows = await connection.execute(select(limits).filter_by(agent=agent).order_by(limits.c.id))
    return tuple(Limit(row.id, parse_pattern(row.pattern), row.calls, row.period) for row in rows)


def _parse_rate(text: str) -> tuple[int, str]:
    match = _RATE.fullmatch(text.strip().lower())
    if match is None:
        raise OperatorError(
            f"{text[:40]!r} is not a limit. Write it like 100/minute, "
            "by the second, minute, hour or day."
        )
    if not int(match[1]):
        raise OperatorError("A limit is 1 or more. To allow none, add a grant with --deny.")
    return int(match[1]), match[2]


async def _read(
    database: Database,
    connection: AsyncConnection,
    after: int | None = None,
    limit: int | None = None,
    /,
    **where: str,
) -> list[StoredLimit]:
    query = select(limits, database_time(database).label("now"))
    query = query.where(*(limits.c[name] == value for name, value in where.items()))
    query = one_page(query.order_by(limits.c.agent, limits.c.id), limits.c.id, after, limit)
    found = []
    for row in await connection.execute(query):
        start, used = current_window(row, row.now)
        end = datetime.fromtimestamp(start + PERIOD_SECONDS[row.period], UTC)
        found.append(StoredLimit(row.id, row.agent, row.pattern, row.calls, row.period, used, end))
    return found
