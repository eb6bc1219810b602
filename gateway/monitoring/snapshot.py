"""All that one worker has to report, at one moment."""

import msgspec

from gateway.audit.counts import Labels, Series
from gateway.audit.log import CallLog
from gateway.catalog import Catalog


class Upstream(msgspec.Struct):
    state: str
    seen_at: float  # Unix time
    in_flight: int


class Snapshot(msgspec.Struct):
    calls: list[tuple[Labels, Series]]
    log_backlog: int
    log_stalled: bool
    upstreams: dict[str, Upstream]
    is_running: bool = True


def take_snapshot(log: CallLog, catalog: Catalog) -> Snapshot:
    calls = [(labels, series.copy()) for labels, series in log.counts.series.items()]
    return Snapshot(calls, log.writer.backlog, log.writer.stalled, _upstreams(catalog))


def _upstreams(catalog: Catalog) -> dict[str, Upstream]:
    if not catalog.settings.upstreams:
        return {}
    from gateway.backends.mcp.backend import McpBackend

    backends = catalog.backends.items()
    servers = {name: one.server for name, one in backends if isinstance(one, McpBackend)}
    return {
        name: Upstream(server.health.status.state, server.health.seen_at, server.in_use)
        for name, server in servers.items()
    }
