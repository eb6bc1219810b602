"""One worker's call log: writing rows, counting floods of refusals, and deleting old rows."""

import asyncio
from collections import defaultdict
from datetime import timedelta

from sqlalchemy import select

from gateway import background
from gateway.audit.counts import CallCounts
from gateway.audit.refusals import RefusalBudget, RefusalCounts
from gateway.audit.rows import CallIds, Row
from gateway.audit.size_cap import SizeCap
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
_SIZE_CHECK_INTERVAL_SECONDS = 2


class CallLog:
    """Records calls through the log writer, and enforces the log's retention."""

    def __init__(self, database: Database, settings: Log) -> None:
        self.settings = settings
        self.ids = CallIds()
        self.counts = CallCounts()
        self.refusal_counts = RefusalCounts(self.ids)
        # By agent, for the params of requests that run and that no limit counts.
        self.params_budgets = defaultdict[str, RefusalBudget](RefusalBudget)
        self.writer = LogWriter(database)
        self._database = database
        self._anonymous_refusals = AddressLimiter()
        self._refusal_budgets = defaultdict[tuple[str, bool], RefusalBudget](RefusalBudget)
        self._size_cap = SizeCap(database)
        self._anonymous_since_pruning = 0
        self._prune_now = asyncio.Event()
        self._tasks = [
            background.spawn(repeat(self._store_counts, _COUNT_INTERVAL_SECONDS), "refusal counts"),
            background.spawn(
                repeat(self._prune, _PRUNE_INTERVAL_SECONDS, sooner=self._prune_now),
                "log retention",
            ),
            background.spawn(
                repeat(self._enforce_size_cap, _SIZE_CHECK_INTERVAL_SECONDS), "log size cap"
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

    def refusal_budget(self, agent: str, *, authenticated: bool) -> RefusalBudget:
        """Return an agent's budget. Whoever holds its revoked key spends a separate one."""
        return self._refusal_budgets[agent, authenticated]

    async def close(self) -> None:
        await background.stop(*self._tasks)
        for row in self.refusal_counts.take_rows(everything=True):
            self.write(row)
        await self.writer.close()

    async def _store_counts(self) -> None:
        if not self.writer.stalled:
            for row in self.refusal_counts.take_rows():
                self.write(row)

    async def _enforce_size_cap(self) -> None:
        if self.settings.max_bytes is not None:
            await self._size_cap.enforce(self.settings.max_bytes)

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
