"""Keeping the log under `log.max_bytes`, at the cost of the agents that stored the most.

The size is that of the rows, since neither database's files shrink when rows are deleted. What an
agent keeps is measured from its newest row, so workers that trim at once choose the same rows.
"""

import logging
from collections.abc import Collection

from sqlalchemy import BigInteger, ColumnElement, cast, func, select

from gateway.audit.row_size import row_bytes
from gateway.audit.usage.rollup import roll_up
from gateway.storage import Database
from gateway.storage.maintenance import delete_gradually
from gateway.storage.tables import calls, usage_mark

logger = logging.getLogger("gateway.calls")

_TRIM_TO = 0.9  # of the cap, so that the whole log is seldom measured
_BYTES_PER_DELETE = 4_000_000  # about 3,000 small rows, or 30 of the largest


class SizeCap:
    """Follows the log's size, and deletes rows when it passes the cap."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._row_bytes = row_bytes(database.engine.dialect.name)
        # The size when it was last measured, plus the rows that any worker has added since.
        self._estimate = 0
        self._last_seq = 0

    async def enforce(self, max_bytes: int) -> None:
        await self._add_new_rows()
        if self._estimate <= max_bytes:
            return
        sizes = await self._sizes_by_agent()
        if sum(sizes.values()) > max_bytes:
            share = fair_share(sizes.values(), int(max_bytes * _TRIM_TO))
            await roll_up(self._database)  # so that deleted rows still count in statistics
            for agent in (agent for agent, size in sizes.items() if size > share):
                await self._trim(agent, share, max_bytes)
            sizes = await self._sizes_by_agent()
        self._estimate = sum(sizes.values())

    async def _add_new_rows(self) -> None:
        new = select(self._total(), func.max(calls.c.seq)).where(calls.c.seq > self._last_seq)
        async with self._database.engine.connect() as connection:
            added, last_seq = (await connection.execute(new)).one()
        if last_seq is not None:
            self._estimate, self._last_seq = self._estimate + added, last_seq

    async def _sizes_by_agent(self) -> dict[str | None, int]:
        query = select(calls.c.agent, self._total()).where(calls.c.seq <= self._last_seq)
        async with self._database.engine.connect() as connection:
            rows = await connection.execute(query.group_by(calls.c.agent))
        return {agent: size for agent, size in rows}  # noqa: C416 - a result has keys of its own

    async def _trim(self, agent: str | None, share: int, max_bytes: int) -> None:
        own = calls.c.agent == agent
        newer_bytes = func.sum(self._row_bytes).over(order_by=calls.c.time.desc()).label("bytes")
        rows = select(calls.c.time, newer_bytes).where(own).subquery()
        surplus = select(func.max(rows.c.time), func.count(), func.max(rows.c.bytes) - share)
        async with self._database.engine.connect() as connection:
            found = await connection.execute(surplus.where(rows.c.bytes > share))
        cutoff, count, size = found.one()
        if cutoff is None:
            return
        is_rolled_up = calls.c.seq <= select(usage_mark.c.seq).scalar_subquery()
        oldest = own, calls.c.time <= cutoff, is_rolled_up
        per_delete = min(count, count * _BYTES_PER_DELETE // int(size)) + 1
        deleted = await delete_gradually(
            self._database, calls.c.seq, *oldest, rows_per_delete=per_delete
        )
        if deleted:
            logger.warning(
                "The call log passed %d bytes (log.max_bytes). Deleted %d rows of %s, up to %s.",
                max_bytes,
                deleted,
                f"the agent {agent}" if agent else "callers with no key",
                cutoff.isoformat(timespec="seconds"),
            )

    def _total(self) -> ColumnElement[int]:
        return cast(func.sum(self._row_bytes), BigInteger)


def fair_share(sizes: Collection[int], total: int) -> int:
    """Return the most that each may keep, so that all fit in `total` and small ones lose none."""
    for position, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - position)
        if size > share:
            return share
        total -= size
    return max(sizes, default=0)
