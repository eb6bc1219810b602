"""One worker's call log: writing rows, counting floods of refusals, and deleting old rows."""

import asyncio
import time
from collections import Counter
from datetime import timedelta

from sqlalchemy import select

from gateway import background
from gateway.audit.counts import CallCounts
from gateway.audit.rows import CallIds, Row
from gateway.audit.usage.rollup import roll_up
from gateway.audit.writer import LogWriter
from gateway.clock import utc_now
from gateway.config.models import Log
from gateway.core.address_limiter import AddressLimiter
from gateway.storage import Database
from gateway.storage.maintenance import delete_gradually, repeat
from gateway.storage.tables import calls

_ANONYMOUS_REFUSALS_PER_MINUTE = 60  # stored one by one; the rest are counted
_COUNT_INTERVAL_SECONDS = 2
_PRUNE_INTERVAL_SECONDS = 60

# agent, key id, category, outcome, entry point
RefusalKey = tuple[str | None, str | None, str | None, str, str]


class CallLog:
    """Records calls through the log writer, and enforces the log's retention."""

    def __init__(self, database: Database, settings: Log) -> None:
        self.settings = settings
        self.ids = CallIds()
        self.counts = CallCounts()
        self.writer = LogWriter(database)
        self._database = database
        self._anonymous_refusals = AddressLimiter()
        self._refusal_counts: Counter[RefusalKey] = Counter()
        self._anonymous_since_pruning = 0
        self._prune_now = asyncio.Event()
        self._tasks = [
            background.spawn(repeat(self._store_counts, _COUNT_INTERVAL_SECONDS), "refusal counts"),
            background.spawn(
                repeat(self._prune, _PRUNE_INTERVAL_SECONDS, sooner=self._prune_now),
                "log retention",
            ),
        ]

    def write(self, row: Row) -> asyncio.Future[bool]:
        if row.agent is None:
            self._anonymous_since_pruning += 1
            if self._anonymous_since_pruning * 10 > self.settings.anonymous_rows:
                self._prune_now.set()
        return self.writer.write(row)

    def may_store_anonymous_refusal(self) -> bool:
        return not self._anonymous_refusals.take("all", _ANONYMOUS_REFUSALS_PER_MINUTE, 60)

    def count_refusal(self, key: RefusalKey) -> None:
        """Count a refusal without a row of its own. The key must hold no text from a caller."""
        self._refusal_counts[key] += 1

    async def close(self) -> None:
        await background.stop(*self._tasks)
        self._write_counts()
        await self.writer.close()

    async def _store_counts(self) -> None:
        if not self.writer.stalled:
            self._write_counts()

    def _write_counts(self) -> None:
        counted, self._refusal_counts = self._refusal_counts, Counter()
        for (agent, key_id, category, outcome, entrance), total in counted.items():
            start = self.ids.mint(), time.time(), agent, key_id
            reason = "Counted together, not stored one by one."
            self.write(Row(*start, category, None, None, outcome, reason, 0, entrance, count=total))

    async def _prune(self) -> None:
        self._anonymous_since_pruning = 0
        oldest = utc_now() - timedelta(days=self.settings.retention_days)
        await delete_gradually(self._database, calls.c.seq, calls.c.time < oldest)
        anonymous = calls.c.agent.is_(None)
        newest_first = select(calls.c.time).where(anonymous).order_by(calls.c.time.desc())
        async with self._database.engine.connect() as connection:
            cutoff = await connection.scalar(
                newest_first.offset(self.settings.anonymous_rows).limit(1)
            )
        if cutoff is not None:
            await roll_up(self._database)  # so that they still count in statistics
            await delete_gradually(self._database, calls.c.seq, anonymous, calls.c.time <= cutoff)
