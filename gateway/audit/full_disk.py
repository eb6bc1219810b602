"""Making room for the call log when SQLite's disk is full.

Only log rows are ever deleted: the oldest of the agent that has stored the most, so that one agent
cannot displace the others' rows. That happens only while the log is most of the database, so that
other data cannot displace it either. Each deletion is recorded in the change log.
"""

import logging
import time

from sqlalchemy import delete, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from gateway import jsontext
from gateway.audit.changes import record_change
from gateway.audit.row_size import ROW_OVERHEAD_BYTES, row_bytes
from gateway.audit.rows import Row
from gateway.storage.disk_space import DiskSpace
from gateway.storage.tables import calls

logger = logging.getLogger("gateway.calls")

_MIN_LOG_BYTES = 2**20
_MAX_DELETED_BYTES = 4 * 2**20
_MAX_DELETED_ROWS = 2000
_SPARE_BYTES = 512 * 1024  # left for other writers, so that the log does not make them fail
_SAMPLED_ROWS = 2000
_WARNING_INTERVAL_SECONDS = 3600

_ROW_BYTES = row_bytes("sqlite")
_FILE_BYTES = text(
    "SELECT page_count * page_size, (page_count - freelist_count) * page_size "
    "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)


class FullDiskRecovery:
    """Frees pages in the database file when a batch of rows would take the last of them."""

    def __init__(self, engine: AsyncEngine, space: DiskSpace) -> None:
        self._space = space
        self._engine = engine
        self._next_warning = 0.0

    async def make_room(self, batch: list[Row]) -> None:
        needed = len(jsontext.encode(batch)) + ROW_OVERHEAD_BYTES * len(batch) + _SPARE_BYTES
        while True:
            async with self._engine.begin() as connection:
                await connection.exec_driver_sql("BEGIN IMMEDIATE")
                size, used = (await connection.execute(_FILE_BYTES)).one()
                if max(size, self._space.size_limit(priority=False)) - used >= needed:
                    return
                sizes = await _estimate_bytes_by_agent(connection)
                if sum(sizes.values()) < max(used / 2, _MIN_LOG_BYTES):
                    return
                agent = max(sizes, key=sizes.__getitem__)
                await _delete_oldest(connection, agent, min(sizes[agent] // 10, _MAX_DELETED_BYTES))
            self._warn(agent)

    async def checkpoint(self) -> None:
        """Let the next transaction reuse the write-ahead log, which may have no room to grow."""
        async with self._engine.connect() as connection:
            await connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")

    def _warn(self, agent: str | None) -> None:
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARNING_INTERVAL_SECONDS
            logger.error(
                "The disk is full, so the call log's oldest rows are being deleted, starting with "
                "those of %s. The change log records each deletion as log.prune.",
                f"the agent {agent}" if agent else "callers with no key",
            )


async def _estimate_bytes_by_agent(connection: AsyncConnection) -> dict[str | None, int]:
    """Measure a sample of the rows, since reading them all could take minutes."""
    rows = await connection.scalar(select(func.count()).select_from(calls)) or 0
    scale = rows // _SAMPLED_ROWS + 1
    sample = select(calls.c.seq).where(func.random() % scale == 0)  # this reads only an index
    sizes = select(calls.c.agent, func.sum(_ROW_BYTES)).where(calls.c.seq.in_(sample))
    found = await connection.execute(sizes.group_by(calls.c.agent))
    return {agent: size * scale for agent, size in found}


async def _delete_oldest(connection: AsyncConnection, agent: str | None, size: int) -> None:
    own = select(calls.c.seq, calls.c.time, _ROW_BYTES.label("bytes")).filter_by(agent=agent)
    rows = await connection.execute(own.order_by(calls.c.time).limit(_MAX_DELETED_ROWS))
    oldest = []
    for row in rows:
        oldest.append(row)
        if (size := size - row.bytes) <= 0:
            break
    await connection.execute(delete(calls).where(calls.c.seq.in_([row.seq for row in oldest])))
    detail = {"reason": "The disk is full.", "rows": len(oldest), "until": oldest[-1].time}
    await record_change(connection, "gateway", "log.prune", agent, **detail)
