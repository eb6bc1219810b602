"""Group commit for the call log: each response waits until its row is committed.

If the database fails or is too slow, the waiting responses are released as not yet logged, their
rows are retried from memory, and the writer is `stalled` until it has caught up.
"""

import asyncio
import logging

from gateway import background
from gateway.audit.rows import Row
from gateway.audit.sinks import sink_for
from gateway.protocol.errors import Refusal
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.database import cause_of
from gateway.storage.errors import is_disk_full, refusal_for

logger = logging.getLogger("gateway.calls")

_ROWS_PER_COMMIT = 500
_CHARACTERS_PER_COMMIT = 2_000_000
_RETRY_SECONDS = 0.25
_CLOSE_TIMEOUT_SECONDS = 5


class LogWriter:
    """Commits all of a worker's waiting rows in batches, from one background task."""

    def __init__(self, database: Database) -> None:
        self._sink = sink_for(database)
        # SQLite has one write lock, which a tool or a command may hold for a while.
        self._commit_timeout = 2.0 if database.postgres else 5.0
        self._rows: list[Row] = []
        self._waiters: list[asyncio.Future[bool]] = []
        self._loop = asyncio.get_running_loop()
        self._has_rows = asyncio.Event()
        self._closing = False
        self._task = background.spawn(self._run(), "call log writer")
        self._error: Exception = TimeoutError()  # the latest reason for stalling
        self.stalled = False

    @property
    def is_disk_full(self) -> bool:
        return self.stalled and is_disk_full(self._error)

    def refusal(self) -> Refusal:
        """Return the refusal for a call that arrives while the writer is stalled."""
        return refusal_for(self._error)

    @property
    def backlog(self) -> int:
        return len(self._rows)

    def write(self, row: Row) -> asyncio.Future[bool]:
        """Queue a row. The future, which need not be awaited, says whether it was committed."""
        waiter = self._loop.create_future()
        if self.stalled:
            waiter.set_result(False)
        self._rows.append(row)
        self._waiters.append(waiter)
        self._has_rows.set()
        return waiter

    async def close(self) -> None:
        self._closing = True
        self._has_rows.set()
        await asyncio.wait([self._task], timeout=_CLOSE_TIMEOUT_SECONDS)
        await background.stop(self._task)
        self._sink.close()
        if self._rows:
            logger.error("%d calls could not be logged before shutdown", len(self._rows))

    async def _run(self) -> None:
        while not self._closing or self._rows:
            await self._has_rows.wait()
            self._has_rows.clear()
            while self._rows:
                if not await self._commit_batch():
                    await asyncio.sleep(_RETRY_SECONDS)
            if self.stalled:
                self.stalled = False
                logger.warning("The call log takes rows again")

    async def _commit_batch(self) -> bool:
        timer = self._loop.call_later(self._commit_timeout, self._stall, TimeoutError())
        try:
            count = await self._sink.commit(self._next_batch)
        except Exception as error:  # noqa: BLE001 - if this task died, every answer would hang
            self._stall(error)
            return False
        finally:
            timer.cancel()
        self._release(self._waiters[:count], committed=True)
        del self._rows[:count], self._waiters[:count]
        return True

    def _next_batch(self) -> list[Row]:
        size = 0
        for taken, row in enumerate(self._rows):
            if taken == _ROWS_PER_COMMIT or size > _CHARACTERS_PER_COMMIT:
                return self._rows[:taken]
            size += len(row.arguments or "") + len(row.result or "")
        return self._rows[:]

    def _stall(self, error: Exception) -> None:
        self._error = error
        if not self.stalled:
            self.stalled = True
            logger.error(
                "The call log cannot be written (%s). New calls get 503 until it can.",
                cause_of(error),
                exc_info=None if isinstance(error, DATABASE_ERRORS) else error,
            )
        self._release(self._waiters, committed=False)

    @staticmethod
    def _release(waiters: list[asyncio.Future[bool]], *, committed: bool) -> None:
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(committed)
