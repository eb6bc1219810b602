"""Adding up the workers' snapshots, and rendering them in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from gateway.audit.counts import BUCKET_SECONDS, Labels, Series
from gateway.audit.rows import REFUSED
from gateway.monitoring.snapshot import Snapshot
from gateway.version import __version__

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BOUNDS = [*(str(float(seconds)) for seconds in BUCKET_SECONDS), "+Inf"]


def expose(snapshots: list[Snapshot]) -> bytes:
    return generate_latest(_Totals(snapshots))


class _Totals(Collector):
    def __init__(self, snapshots: list[Snapshot]) -> None:
        self._calls = [one for snapshot in snapshots for one in snapshot.calls]
        self._running = [snapshot for snapshot in snapshots if snapshot.is_running]
        self._evictions = sum((Counter(one.evictions) for one in snapshots), Counter[str]())

    def collect(self) -> Iterator[Metric]:
        yield self._call_counts()
        yield self._durations()
        yield from self._upstreams()
        yield GaugeMetricFamily(
            "gateway_log_backlog_rows",
            "Rows of the call log that wait in memory to be written.",
            sum(worker.log_backlog for worker in self._running),
        )
        yield GaugeMetricFamily(
            "gateway_log_stalled_workers",
            "Workers that refuse calls because they cannot write the call log.",
            sum(worker.log_stalled for worker in self._running),
        )
        yield GaugeMetricFamily("gateway_workers", "Workers that run.", len(self._running))
        build = GaugeMetricFamily("gateway_build_info", "The version.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build

    def _call_counts(self) -> Metric:
        totals: Counter[Labels] = Counter()
        for labels, series in self._calls:
            totals[labels] += int(sum(series[:-1]))
        family = CounterMetricFamily(
            "gateway_calls", "Calls and refusals.", labels=["category", "method", "tool", "outcome"]
        )
        for labels, total in sorted(totals.items()):
            family.add_metric(labels, total)
        return family

    def _durations(self) -> Metric:
        totals: dict[tuple[str, ...], Series] = {}
        for labels, series in self._calls:
            if labels[3] not in REFUSED:
                so_far = totals.get(labels[:3], [0] * len(series))
                totals[labels[:3]] = [a + b for a, b in zip(so_far, series, strict=True)]
        family = HistogramMetricFamily(
            "gateway_call_duration_seconds",
            "From a request's arrival to its result, for calls that were not refused.",
            labels=["category", "method", "tool"],
        )
        for names, (*counts, seconds) in sorted(totals.items()):
            family.add_metric(names, list(zip(_BOUNDS, accumulate(counts), strict=True)), seconds)
        return family

    def _upstreams(self) -> Iterator[Metric]:
        states = GaugeMetricFamily(
            "gateway_upstream_state",
            "1 for the state in which a worker last found an upstream.",
            labels=["upstream", "state"],
        )
        in_flight = GaugeMetricFamily(
            "gateway_upstream_calls_in_flight",
            "Requests that wait for an upstream.",
            labels=["upstream"],
        )
        evictions = CounterMetricFamily(
            "gateway_upstream_evictions",
            "Upstream sessions that were ended to make room, at max_sessions.",
            labels=["upstream"],
        )
        for name in sorted({name for worker in self._running for name in worker.upstreams}):
            views = [one.upstreams[name] for one in self._running if name in one.upstreams]
            newest = max(views, key=lambda view: view.seen_at)
            for state in ("up", "down", "unused"):
                states.add_metric([name, state], state == newest.state)
            in_flight.add_metric([name], sum(view.in_flight for view in views))
            evictions.add_metric([name], self._evictions[name])
        yield states
        yield in_flight
        yield evictions
