"""Consistent reads of a period: the stored totals, plus the log rows not yet rolled up."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Select, select, union_all
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from gateway.audit.usage.dimensions import FACETS, call_rows, sums, unix_seconds
from gateway.audit.usage.figures import Rows
from gateway.audit.usage.periods import DAY, Period
from gateway.audit.usage.rollup import tune_planner
from gateway.storage.portable import begin_snapshot, storable
from gateway.storage.tables import calls, usage, usage_mark


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A read-only view of one period's totals, within one transaction."""

    connection: AsyncConnection
    period: Period
    watermark: int  # the last row of the log that is in the totals

    async def totals(
        self,
        by: Sequence[str],
        filters: Mapping[str, str | set[str] | None],
        *,
        span: int | None = None,
    ) -> Rows:
        """Return rows of the columns `by`, then `calls`, `total_ms` and `slowest_ms`.

        With a `span`, each row begins with the `start` of its bucket. `filters` gives a column's
        value, a set of values, or None for any.
        """
        wanted = {
            name: [storable(value)] if isinstance(value, str) else sorted(value)
            for name, value in filters.items()
            if value is not None
        }
        facet = next(name for name, has in FACETS.items() if {*by, *wanted} <= set(has))
        names = ("start", *FACETS[facet], "calls", "total_ms", "slowest_ms")
        parts = [
            source.with_only_columns(*(source.selected_columns[name] for name in names))
            for source in self._sources(facet, span or DAY)
        ]
        rows = union_all(*parts).subquery()
        bucket = [(rows.c.start // span * span).label("start")] if span else []
        keys = [*bucket, *(rows.c[name] for name in by)]
        matching = [rows.c[name].in_(values) for name, values in wanted.items()]
        query = select(*keys, *sums(rows)).where(*matching).group_by(*keys)
        return (await self.connection.execute(query)).all()

    def _sources(self, facet: str, max_span: int) -> list[Select[*tuple[Any, ...]]]:
        dialect = self.connection.dialect.name
        logged, since, end = call_rows(dialect), self.period.since, self.period.end
        bucket_ranges = self.period.bucket_ranges(max_span)
        if not bucket_ranges:
            return [logged.where(calls.c.time >= since, calls.c.time < end)]
        first, last = bucket_ranges[0].start, bucket_ranges[-1].end
        stored = select(usage).where(usage.c.facet == facet)
        # Avoid the time column itself, or the planner would scan its index over the whole period.
        is_covered = unix_seconds(dialect).between(first, last - 1)
        return [
            *(
                stored.where(usage.c.span == span, usage.c.start >= start, usage.c.start < stop)
                for span, start, stop in bucket_ranges
            ),
            logged.where(calls.c.seq > self.watermark, is_covered),
            logged.where(calls.c.time >= since, calls.c.time < datetime.fromtimestamp(first, UTC)),
            logged.where(calls.c.time >= datetime.fromtimestamp(last, UTC), calls.c.time < end),
        ]


@asynccontextmanager
async def take_snapshot(engine: AsyncEngine, period: Period) -> AsyncIterator[Snapshot]:
    """Open a snapshot. It does not see a concurrent rollup, so no call is counted twice."""
    async with engine.connect() as connection:
        await begin_snapshot(connection)
        await tune_planner(connection)
        watermark = (await connection.execute(select(usage_mark.c.seq))).scalar_one()
        yield Snapshot(connection, period, watermark)
