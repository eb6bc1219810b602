"""The snapshots of every worker of this server. A lone worker needs no files."""

import asyncio
import logging
import multiprocessing
from contextlib import suppress
from typing import TYPE_CHECKING

from gateway import background
from gateway.audit.log import CallLog
from gateway.catalog import Catalog
from gateway.errors import OperatorError
from gateway.monitoring.snapshot import Snapshot, take_snapshot

if TYPE_CHECKING:
    from gateway.monitoring.worker_files import WorkerMetricsFiles

logger = logging.getLogger("gateway.metrics")

_POSTING_SECONDS = 1


class MetricsUnavailable(OperatorError):
    """The workers cannot see each other's figures, and a part of them would mislead."""


class Metrics:
    def __init__(self, log: CallLog, catalog: Catalog) -> None:
        self._log = log
        self._catalog = catalog
        self._board: WorkerMetricsFiles | None = None
        self._one_at_a_time = asyncio.Lock()
        self._has_warned = False
        self._posting = None
        if multiprocessing.parent_process() is not None:
            self._posting = background.spawn(self._keep_posting(), "metrics")

    async def collect(self) -> list[Snapshot]:
        if self._posting is None:
            return [take_snapshot(self._log, self._catalog)]
        # Nothing is shown before it is posted, or the next worker to be asked would show less.
        return await self._share(then_read=True)

    async def close(self) -> None:
        await background.stop(self._posting)
        if self._board is not None:
            with suppress(MetricsUnavailable):
                await self._share()
            self._board.leave()

    async def _keep_posting(self) -> None:
        while True:
            with suppress(MetricsUnavailable):
                await self._share()
            await asyncio.sleep(_POSTING_SECONDS)

    async def _share(self, *, then_read: bool = False) -> list[Snapshot]:
        # In a task of its own: a cancelled caller must not free the lock while a thread writes.
        return await background.join(background.share(self._exchange(then_read), "metrics"), None)

    async def _exchange(self, then_read: bool) -> list[Snapshot]:
        try:
            async with self._one_at_a_time:
                board = self._board = self._board or await self._join()
                await asyncio.to_thread(board.post, take_snapshot(self._log, self._catalog))
                return await asyncio.to_thread(board.read_all) if then_read else []
        except OSError as error:
            message = (
                "The workers cannot share their metrics in the data folder "
                f"(GATEWAY_DATA_DIR): {error.strerror}."
            )
            if not self._has_warned:
                self._has_warned = True
                logger.warning(message)
            raise MetricsUnavailable(message) from None

    async def _join(self) -> "WorkerMetricsFiles":
        from gateway.monitoring.worker_files import WorkerMetricsFiles

        board = await asyncio.to_thread(WorkerMetricsFiles)
        for labels, earlier in board.predecessor.calls if board.predecessor else ():
            series = self._log.counts.series_for(labels)
            series[:] = map(sum, zip(series, earlier, strict=True))
        return board
