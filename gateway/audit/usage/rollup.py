"""Rolling up new log rows into the totals, each exactly once, whichever worker does it."""

import asyncio
import time
from functools import cache
from typing import Any

from sqlalchemy import (
    Executable,
    bindparam,
    case,
    func,
    literal,
    select,
    text,
    true,
    union_all,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.audit.usage.dimensions import BLANKS, FACETS, call_rows, sums
from gateway.audit.usage.periods import MINUTE, MINUTES_KEPT, SPANS
from gateway.storage import Database
from gateway.storage.tables import calls, usage, usage_mark

# On SQLite, responses wait while a rollup holds the one write lock.
_ROWS_PER_TRANSACTION = {"sqlite": 1000, "postgresql": 50_000}
_PAUSE_SECONDS = 0.05
_WRITERS_TIMEOUT_SECONDS = 1

_WRITERS = text(
    "SELECT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' "
    f"AND relation = '{calls.name}'::regclass "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
_TUNING = text(
    "SELECT set_config('jit', 'off', true), set_config('work_mem', '32MB', true), "
    "set_config('plan_cache_mode', 'force_custom_plan', true), "
    "set_config('max_parallel_workers_per_gather', '0', true)"
)


async def roll_up(database: Database) -> None:
    """Add the rows past the watermark to the totals, unless another worker is doing so."""
    async with database.engine.connect() as connection:
        newest = select(func.coalesce(func.max(calls.c.seq), 0)).scalar_subquery()
        watermark, last = (await connection.execute(select(usage_mark.c.seq, newest))).one()
        if last <= watermark or (database.postgres and not await _wait_for_writers(connection)):
            return
    while watermark < last:
        async with database.engine.begin() as connection:
            ahead = select(calls.c.seq).where(calls.c.seq > watermark).order_by(calls.c.seq)
            max_rows = _ROWS_PER_TRANSACTION[connection.dialect.name]
            end = min(await connection.scalar(ahead.offset(max_rows - 1).limit(1)) or last, last)
            if not await _advance_watermark(connection, watermark, end):
                return
            await tune_planner(connection)
            bounds = {
                "after": watermark,
                "last": end,
                "first_minute": int(time.time()) - MINUTES_KEPT,
            }
            await connection.execute(_add_to_totals(connection.dialect.name), bounds)
        watermark = end
        if watermark < last:
            await asyncio.sleep(_PAUSE_SECONDS)


async def tune_planner(connection: AsyncConnection) -> None:
    """Tune PostgreSQL's planner for this transaction.

    The best plan depends on the range, and JIT compilation or starting parallel workers takes
    longer than running the query.
    """
    if connection.dialect.name == "postgresql":
        await connection.execute(_TUNING)


async def _wait_for_writers(connection: AsyncConnection) -> bool:
    """Wait for the transactions that are writing to the log now, without blocking them.

    Workers commit out of order. But a writer locks the table before it gets a sequence number, so
    once these have finished, no row can appear below a number that was visible before.
    """
    writers = set(await connection.scalars(_WRITERS))
    deadline = time.monotonic() + _WRITERS_TIMEOUT_SECONDS
    while writers and time.monotonic() < deadline:
        await asyncio.sleep(_PAUSE_SECONDS)
        writers &= set(await connection.scalars(_WRITERS))
    return not writers


async def _advance_watermark(connection: AsyncConnection, old: int, new: int) -> bool:
    unclaimed = select(usage_mark.c.id).where(usage_mark.c.seq == old)
    claim = usage_mark.c.id.in_(unclaimed.with_for_update(skip_locked=True))
    return bool(
        (await connection.execute(update(usage_mark).where(claim).values(seq=new))).rowcount
    )


@cache  # building it would block the event loop each time
def _add_to_totals(dialect: str) -> Executable:
    is_new = calls.c.seq > bindparam("after"), calls.c.seq <= bindparam("last")
    new = call_rows(dialect).where(*is_new).subquery()
    keys = [(new.c.start // MINUTE * MINUTE).label("start"), *(new.c[name] for name in BLANKS)]
    minutes = select(*keys, *sums(new)).group_by(*keys).cte("minutes")
    parts = [_totals(minutes, facet, span) for facet in FACETS for span in SPANS.values()]
    # SQLite cannot tell where ON CONFLICT begins unless the SELECT has a WHERE.
    rows = select(union_all(*parts).subquery()).where(true())
    insert = sqlite.insert(usage) if dialect == "sqlite" else postgresql.insert(usage)
    insert = insert.from_select(list(rows.selected_columns.keys()), rows)
    old, added = usage.c, insert.excluded
    slowest = case((added.slowest_ms > old.slowest_ms, added.slowest_ms), else_=old.slowest_ms)
    return insert.on_conflict_do_update(
        index_elements=list(usage.primary_key),
        set_={
            "calls": old.calls + added.calls,
            "total_ms": old.total_ms + added.total_ms,
            "slowest_ms": slowest,
        },
    )


def _totals(minutes: Any, facet: str, span: int) -> Any:
    keys = [(minutes.c.start // span * span).label("start"), *(minutes.c[n] for n in FACETS[facet])]
    constants = {"facet": facet, "span": span}
    constants |= {name: blank for name, blank in BLANKS.items() if name not in FACETS[facet]}
    columns = [*keys, *sums(minutes), *(literal(v).label(name) for name, v in constants.items())]
    totals = select(*sorted(columns, key=lambda column: column.name)).group_by(*keys)
    if span == MINUTE:
        return totals.where(minutes.c.start >= bindparam("first_minute"))
    return totals
