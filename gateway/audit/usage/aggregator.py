"""The background jobs that keep the usage totals current."""

import time
from collections.abc import Awaitable, Callable

from sqlalchemy import delete, func, select

from gateway import background
from gateway.audit.usage.dimensions import FACETS
from gateway.audit.usage.periods import DAY, HOUR, MINUTE, MINUTES_KEPT, SPANS
from gateway.audit.usage.rollup import roll_up
from gateway.storage import Database
from gateway.storage.maintenance import repeat
from gateway.storage.portable import storable, upsert
from gateway.storage.tables import usage, usage_names

_ROLLUP_INTERVAL_SECONDS = 10
_EXPIRY_INTERVAL_SECONDS = 600

# Pairs of category and tool. A category alone has the tool "".
Names = set[tuple[str, str]]


class UsageAggregator:
    """Periodically declares this worker's tools, rolls up new calls and expires old totals."""

    def __init__(
        self,
        database: Database,
        retention_days: Callable[[], float],
        names: Callable[[], Awaitable[Names]],
    ) -> None:
        self._database = database
        self._names = names
        self._declared: Names = set()
        self._tasks = [
            background.spawn(repeat(self._roll_up, _ROLLUP_INTERVAL_SECONDS), "usage rollup"),
            background.spawn(
                repeat(lambda: expire(database, retention_days()), _EXPIRY_INTERVAL_SECONDS),
                "usage expiry",
            ),
        ]

    async def close(self) -> None:
        await background.stop(*self._tasks)

    async def _roll_up(self) -> None:
        if new := await self._names() - self._declared:
            await declare_names(self._database, new)
            self._declared |= new
        await roll_up(self._database)


async def declare_names(database: Database, names: Names) -> None:
    """Record that these tools exist, so that refusals and failures count under their names."""
    rows = [
        {"category": category, "tool": storable(tool[:200])} for category, tool in sorted(names)
    ]
    async with database.engine.begin() as connection:
        await connection.execute(upsert(connection, usage_names).on_conflict_do_nothing(), rows)


async def expire(database: Database, retention_days: float) -> None:
    """Delete the buckets that no period can reach, an hour's worth in each transaction."""
    for facet in FACETS:
        for span in SPANS.values():
            kept = retention_days * DAY + span
            oldest = int(time.time() - (min(kept, MINUTES_KEPT) if span == MINUTE else kept))
            expired = usage.c.facet == facet, usage.c.span == span, usage.c.start < oldest
            while True:
                async with database.engine.begin() as connection:
                    first = await connection.scalar(select(func.min(usage.c.start)).where(*expired))
                    if first is None:
                        break
                    some = delete(usage).where(*expired, usage.c.start < first + HOUR)
                    await connection.execute(some)
