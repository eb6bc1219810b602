"""The usage reports that the `analytics` category and the console show."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from gateway.audit.rows import FAILED, REFUSED
from gateway.audit.usage import figures
from gateway.audit.usage.figures import Rows, count, latency
from gateway.audit.usage.periods import SPANS, Period, Step
from gateway.audit.usage.snapshot import Snapshot, take_snapshot
from gateway.storage import Database

Order = Literal["calls", "errors", "refusals"]

_MAX_READERS = 3  # so that most of the pool stays free for other tools


class Usage:
    """Statistics of all agents' calls. They contain no argument, result or reason.

    Each method covers the `period` (such as "24h") that ends at `until`, or now, and raises a
    ToolError with a message for the caller if that is not valid. `agent`, `category` and `tool`
    keep only the calls with that name.
    """

    def __init__(self, database: Database, retention_days: float) -> None:
        self._engine = database.tool_engine
        self._retention = timedelta(days=retention_days)
        self._readers = asyncio.Semaphore(_MAX_READERS)

    async def timeline(
        self,
        period: str,
        until: datetime | None = None,
        *,
        step: Step | None = None,
        agent: str | None = None,
        category: str | None = None,
        tool: str | None = None,
    ) -> figures.Timeline:
        filters = {"agent": agent, "category": category, "tool": tool}
        async with self._read(period, until) as snapshot:
            return await _timeline(snapshot, step, filters)

    async def top_tools(
        self,
        period: str,
        until: datetime | None = None,
        *,
        order: Order = "calls",
        limit: int = 10,
        agent: str | None = None,
        category: str | None = None,
    ) -> figures.TopTools:
        async with self._read(period, until) as snapshot:
            rows = await snapshot.totals(_BY_TOOL, {"agent": agent, "category": category})
        return figures.TopTools(*_bounds(snapshot), count(rows), _top_tools(rows, order, limit))

    async def top_agents(
        self,
        period: str,
        until: datetime | None = None,
        *,
        order: Order = "calls",
        limit: int = 10,
        category: str | None = None,
        tool: str | None = None,
    ) -> figures.TopAgents:
        async with self._read(period, until) as snapshot:
            rows = await snapshot.totals(_BY_AGENT, {"category": category, "tool": tool})
        return figures.TopAgents(*_bounds(snapshot), count(rows), _top_agents(rows, order, limit))

    async def problems(
        self,
        period: str,
        until: datetime | None = None,
        *,
        limit: int = 10,
        agent: str | None = None,
        category: str | None = None,
        tool: str | None = None,
    ) -> figures.Problems:
        """Return errors and refusals by outcome, and the tools where each is most common."""
        filters = {"agent": agent, "category": category, "tool": tool}
        async with self._read(period, until) as snapshot:
            rows = await snapshot.totals(_BY_TOOL, filters)
        unsuccessful = [row for row in rows if row.outcome in FAILED + REFUSED]
        unsuccessful.sort(key=lambda row: (-row.calls, row.category, row.tool, row.outcome))
        outcomes: Counter[str] = Counter()
        for row in unsuccessful:
            outcomes[row.outcome] += row.calls
        problems = [
            figures.Problem(row.category or None, row.tool or None, row.outcome, row.calls)
            for row in unsuccessful[:limit]
        ]
        return figures.Problems(
            *_bounds(snapshot), count(rows), dict(outcomes.most_common()), problems
        )

    async def latencies(
        self,
        period: str,
        until: datetime | None = None,
        *,
        limit: int = 10,
        category: str | None = None,
        tool: str | None = None,
    ) -> figures.Latencies:
        """Return percentiles of all calls not refused, and of the tools with the highest mean."""
        filters = {"category": category, "tool": tool}
        async with self._read(period, until) as snapshot:
            overall = latency(await snapshot.totals(["bin"], filters))
            # Means come first, since the histograms of all tools take far longer to read.
            by_tool = await snapshot.totals(_BY_TOOL, filters)
            slowest = [key for key, _ in _top(by_tool, 2, "mean_ms", limit)]
            chosen = {"category": {key[0] for key in slowest}, "tool": {key[1] for key in slowest}}
            bins = _grouped(await snapshot.totals(("category", "tool", "bin"), chosen), 2)
        tools = [
            figures.ToolLatency(**asdict(timed), category=key[0] or None, tool=key[1] or None)
            for key in slowest
            if (timed := latency(bins[key]))
        ]
        return figures.Latencies(*_bounds(snapshot), overall, tools)

    async def overview(
        self, period: str, until: datetime | None = None, *, limit: int = 10
    ) -> figures.Overview:
        """Return counts, latency over time, and the top tools and agents, from one snapshot."""
        async with self._read(period, until) as snapshot:
            timeline = await _timeline(snapshot, None, {})
            bins = await snapshot.totals(["bin"], {}, span=SPANS[timeline.step])
            tools = _top_tools(await snapshot.totals(_BY_TOOL, {}), "calls", limit)
            agents = _top_agents(await snapshot.totals(_BY_AGENT, {}), "calls", limit)
        bins_at = _grouped(bins, 1)
        latencies = [latency(bins_at[int(point.start.timestamp()),]) for point in timeline.points]
        return figures.Overview(
            *_bounds(snapshot),
            timeline.total,
            timeline.step,
            timeline.points,
            latency(bins),
            latencies,
            tools,
            agents,
        )

    @asynccontextmanager
    async def _read(self, length: str, until: datetime | None) -> AsyncIterator[Snapshot]:
        async with (
            self._readers,
            take_snapshot(self._engine, Period.of(length, until, self._retention)) as snapshot,
        ):
            yield snapshot


_BY_TOOL = ("category", "tool", "outcome")
_BY_AGENT = ("agent", "outcome")


async def _timeline(
    snapshot: Snapshot, step: Step | None, filters: dict[str, str | None]
) -> figures.Timeline:
    step = snapshot.period.choose_step(step)
    rows = await snapshot.totals(["outcome"], filters, span=SPANS[step])
    rows_at = _grouped(rows, 1)
    starts = sorted({*snapshot.period.starts(SPANS[step]), *(row.start for row in rows)})
    points = [
        figures.Point(**asdict(count(rows_at[start,])), start=datetime.fromtimestamp(start, UTC))
        for start in starts
    ]
    return figures.Timeline(*_bounds(snapshot), count(rows), step, points)


def _top_tools(rows: Rows, order: Order, limit: int) -> list[figures.ToolUse]:
    return [
        figures.ToolUse(**asdict(counts), category=category or None, tool=tool or None)
        for (category, tool), counts in _top(rows, 2, order, limit)
    ]


def _top_agents(rows: Rows, order: Order, limit: int) -> list[figures.AgentUse]:
    return [
        figures.AgentUse(**asdict(counts), agent=agent or None)
        for (agent,), counts in _top(rows, 1, order, limit)
    ]


def _top(
    rows: Rows, width: int, order: Order | Literal["mean_ms"], limit: int
) -> list[tuple[tuple[str, ...], figures.Counts]]:
    counted = [(key, count(own)) for key, own in _grouped(rows, width).items()]
    ranked = sorted(counted, key=lambda pair: (-(getattr(pair[1], order) or 0), pair[0]))
    return [(key, counts) for key, counts in ranked[:limit] if getattr(counts, order)]


def _grouped(rows: Rows, width: int) -> Mapping[tuple[Any, ...], Rows]:
    """Group rows by their first `width` columns."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[:width]].append(row)
    return groups


def _bounds(snapshot: Snapshot) -> tuple[datetime, datetime]:
    return snapshot.period.since, snapshot.period.until
