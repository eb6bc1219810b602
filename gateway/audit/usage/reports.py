"""The questions that the `analytics` category and the console ask of the call log."""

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

_READERS = 3  # so that most of the pool stays free for other tools


class Usage:
    """Statistics of all agents' calls. They hold no argument, result or reason.

    Each method covers the `period` (such as "24h") that ends at `until`, or now, and raises
    a ToolError with a sentence for the caller if that makes no sense. `agent`, `category` and
    `tool` keep only the calls with that name.
    """

    def __init__(self, database: Database, retention_days: float) -> None:
        self._engine = database.tool_engine
        self._retention = timedelta(days=retention_days)
        self._readers = asyncio.Semaphore(_READERS)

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
        only = {"agent": agent, "category": category, "tool": tool}
        async with self._read(period, until) as snapshot:
            return await _timeline(snapshot, step, only)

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
        return figures.TopTools(*_ends(snapshot), count(rows), _top_tools(rows, order, limit))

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
        return figures.TopAgents(*_ends(snapshot), count(rows), _top_agents(rows, order, limit))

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
        """Errors and refusals by outcome, and the tools where each is most common."""
        only = {"agent": agent, "category": category, "tool": tool}
        async with self._read(period, until) as snapshot:
            rows = await snapshot.totals(_BY_TOOL, only)
        bad = [row for row in rows if row.outcome in FAILED + REFUSED]
        bad.sort(key=lambda row: (-row.calls, row.category, row.tool, row.outcome))
        outcomes: Counter[str] = Counter()
        for row in bad:
            outcomes[row.outcome] += row.calls
        problems = [
            figures.Problem(row.category or None, row.tool or None, row.outcome, row.calls)
            for row in bad[:limit]
        ]
        return figures.Problems(
            *_ends(snapshot), count(rows), dict(outcomes.most_common()), problems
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
        """Percentiles of all that was not refused, and of the tools with the highest mean."""
        only = {"category": category, "tool": tool}
        async with self._read(period, until) as snapshot:
            overall = latency(await snapshot.totals(["bin"], only))
            # Means come first, since the histograms of all tools take far longer to read.
            slowest = [
                key for key, _ in _top(await snapshot.totals(_BY_TOOL, only), 2, "mean_ms", limit)
            ]
            chosen = {"category": {key[0] for key in slowest}, "tool": {key[1] for key in slowest}}
            bins = _grouped(await snapshot.totals(("category", "tool", "bin"), chosen), 2)
        tools = [
            figures.ToolLatency(**asdict(timed), category=key[0] or None, tool=key[1] or None)
            for key in slowest
            if (timed := latency(bins[key]))
        ]
        return figures.Latencies(*_ends(snapshot), overall, tools)

    async def overview(
        self, period: str, until: datetime | None = None, *, limit: int = 10
    ) -> figures.Overview:
        """Counts and latency over time with the top tools and agents, all of one instant."""
        async with self._read(period, until) as snapshot:
            line = await _timeline(snapshot, None, {})
            bins = await snapshot.totals(["bin"], {}, span=SPANS[line.step])
            tools = _top_tools(await snapshot.totals(_BY_TOOL, {}), "calls", limit)
            agents = _top_agents(await snapshot.totals(_BY_AGENT, {}), "calls", limit)
        bins_at = _grouped(bins, 1)
        latencies = [latency(bins_at[int(point.start.timestamp()),]) for point in line.points]
        return figures.Overview(
            *_ends(snapshot),
            line.total,
            line.step,
            line.points,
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
    snapshot: Snapshot, step: Step | None, only: dict[str, str | None]
) -> figures.Timeline:
    step = snapshot.period.choose_step(step)
    rows = await snapshot.totals(["outcome"], only, span=SPANS[step])
    rows_at = _grouped(rows, 1)
    starts = sorted({*snapshot.period.starts(SPANS[step]), *(row.start for row in rows)})
    points = [
        figures.Point(**asdict(count(rows_at[start,])), start=datetime.fromtimestamp(start, UTC))
        for start in starts
    ]
    return figures.Timeline(*_ends(snapshot), count(rows), step, points)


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
    """By their first columns."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[:width]].append(row)
    return groups


def _ends(snapshot: Snapshot) -> tuple[datetime, datetime]:
    return snapshot.period.since, snapshot.period.until
