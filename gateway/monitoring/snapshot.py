"""Taking a snapshot of one worker's metrics."""

import msgspec

from gateway.audit.counts import Labels, Series
from gateway.audit.log import CallLog
from gateway.catalog import Catalog
from gateway.core.backend import BackendStatus


class Snapshot(msgspec.Struct):
    """One worker's metrics at one moment."""

    calls: list[tuple[Labels, Series]]
    log_backlog: int
    log_stalled: bool
    upstreams: dict[str, BackendStatus]
    is_running: bool = True
    evictions: dict[str, int] = {}


def take_snapshot(log: CallLog, catalog: Catalog) -> Snapshot:
    calls = [(labels, series.copy()) for labels, series in log.counts.series.items()]
    return Snapshot(
        calls,
        log.writer.backlog,
        log.writer.stalled,
        _upstreams(catalog),
        evictions=dict(catalog.evictions),
    )


def _upstreams(catalog: Catalog) -> dict[str, BackendStatus]:
    backends = catalog.backends.items()
    return {name: status for name, backend in backends if (status := backend.status())}
