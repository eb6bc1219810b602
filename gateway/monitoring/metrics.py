"""Collecting metrics from all of a server's workers."""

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

_PUBLISH_INTERVAL_SECONDS = 1


class MetricsUnavailable(OperatorError):
    """The workers cannot read each other's metrics, and partial totals would mislead."""


class Metrics:
    """Publishes this worker's snapshot and reads the others'. A single worker uses no files."""

    def __init__(self, log: CallLog, catalog: Catalog, group: str | None) -> None:
        """`group` tells apart two gateways in one server. With None, nothing is shared."""
        self._group = group or ""
        self._log = log
        self._catalog = catalog
        self._files: WorkerMetricsFiles | None = None
        self._lock = asyncio.Lock()
        self._has_warned = False
        self._publisher = None
        if group is not None and multiprocessing.parent_process() is not None:
            self._publisher = background.spawn(self._publish_periodically(), "metrics")

    async def collect(self) -> list[Snapshot]:
        if self._publisher is None:
            return [take_snapshot(self._log, self._catalog)]
        # Publish before reading, or a later scrape of another worker could show lower totals.
        return await self._publish(then_read=True)

    async def close(self) -> None:
        await background.stop(self._publisher)
        if self._files is not None:
            with suppress(MetricsUnavailable):
                await self._publish()
            self._files.close()

    async def _publish_periodically(self) -> None:
        while True:
            with suppress(MetricsUnavailable):
                await self._publish()
            await asyncio.sleep(_PUBLISH_INTERVAL_SECONDS)

    async def _publish(self, *, then_read: bool = False) -> list[Snapshot]:
        # In a task of its own: a cancelled caller must not free the lock while a thread writes.
        return await background.run_shielded(self._write_and_read(then_read), "metrics", None)

    async def _write_and_read(self, then_read: bool) -> list[Snapshot]:
        try:
            async with self._lock:
                files = self._files = self._files or await self._open_files()
                await asyncio.to_thread(files.publish, take_snapshot(self._log, self._catalog))
                return await asyncio.to_thread(files.read_all) if then_read else []
        except OSError as error:
            message = (
                "The workers cannot share their metrics in the data folder "
                f"(GATEWAY_DATA_DIR): {error.strerror}."
            )
            if not self._has_warned:
                self._has_warned = True
                logger.warning(message)
            raise MetricsUnavailable(message) from None

    async def _open_files(self) -> "WorkerMetricsFiles":
        from gateway.monitoring.worker_files import WorkerMetricsFiles

        files = await asyncio.to_thread(WorkerMetricsFiles, self._group)
        for labels, earlier in files.predecessor.calls if files.predecessor else ():
            series = self._log.counts.series_for(labels)
            series[:] = map(sum, zip(series, earlier, strict=True))
        self._catalog.evictions.update(files.predecessor.evictions if files.predecessor else {})
        return files
