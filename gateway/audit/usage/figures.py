"""The result types of usage statistics, and their computation from rows of totals.

The types have comments, not docstrings: pydantic would copy a docstring into the output schemas of
the `analytics` tools, and a changed tool definition invalidates its approvals.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from typing import Any

from sqlalchemy import Row

from gateway.audit.rows import FAILED, REFUSED
from gateway.audit.usage.dimensions import middle_of_bin
from gateway.audit.usage.periods import Step

Rows = Sequence[Row[*tuple[Any, ...]]]


# The number of calls by kind of outcome, and their mean duration.
@dataclass(frozen=True, slots=True)
class Counts:
    calls: int  # all of them, the next three included
    ok: int
    errors: int
    refusals: int
    mean_ms: float | None  # of those that were not refused


# Percentiles of the duration of calls that were not refused.
@dataclass(frozen=True, slots=True)
class Latency:
    calls: int
    p50_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float


# The counts for one step of a timeline.
@dataclass(frozen=True, slots=True)
class Point(Counts):
    start: datetime


# The counts for one tool.
@dataclass(frozen=True, slots=True)
class ToolUse(Counts):
    category: str | None
    tool: str | None


# The counts for one agent.
@dataclass(frozen=True, slots=True)
class AgentUse(Counts):
    agent: str | None


# The latency of one tool.
@dataclass(frozen=True, slots=True)
class ToolLatency(Latency):
    category: str | None
    tool: str | None


# The number of calls to one tool that had one error or refusal.
@dataclass(frozen=True, slots=True)
class Problem:
    category: str | None
    tool: str | None
    outcome: str
    calls: int


# A period and its total counts.
@dataclass(frozen=True, slots=True)
class Report:
    since: datetime
    until: datetime
    total: Counts


# Counts over time.
@dataclass(frozen=True, slots=True)
class Timeline(Report):
    step: Step
    points: list[Point]


# The tools with the most calls, errors or refusals.
@dataclass(frozen=True, slots=True)
class TopTools(Report):
    tools: list[ToolUse]


# The agents with the most calls, errors or refusals.
@dataclass(frozen=True, slots=True)
class TopAgents(Report):
    agents: list[AgentUse]


# Errors and refusals, by outcome and by tool.
@dataclass(frozen=True, slots=True)
class Problems(Report):
    outcomes: dict[str, int]
    problems: list[Problem]


# The overall latency, and that of the slowest tools.
@dataclass(frozen=True, slots=True)
class Latencies:
    since: datetime
    until: datetime
    overall: Latency | None
    tools: list[ToolLatency]


# A timeline with its latencies, top tools and top agents.
@dataclass(frozen=True, slots=True)
class Overview(Timeline):
    latency: Latency | None
    latencies: list[Latency | None]  # one for each point
    tools: list[ToolUse]
    agents: list[AgentUse]


def count(rows: Rows) -> Counts:
    """Add up rows of totals that are grouped by outcome."""
    calls = ok = errors = refusals = 0
    total_ms = 0.0
    for *_, outcome, number, milliseconds, _ in rows:
        calls += number
        ok += number if outcome == "ok" else 0
        errors += number if outcome in FAILED else 0
        if outcome in REFUSED:
            refusals += number
        else:
            total_ms += milliseconds
    mean = round(total_ms / (calls - refusals), 3) if calls > refusals else None
    return Counts(calls, ok, errors, refusals, mean)


def latency(rows: Rows) -> Latency | None:
    """Compute percentiles from totals by bin, as the middle of the bin with the nearest rank."""
    in_bin: Counter[int] = Counter()
    slowest = 0.0
    for *_, number, calls, _, slowest_ms in rows:
        if number:
            in_bin[number] += calls
            slowest = max(slowest, slowest_ms)
    if not in_bin:
        return None
    bins = sorted(in_bin)
    ranks = list(accumulate(in_bin[number] for number in bins))

    def percentile(percent: int) -> float:
        middle = middle_of_bin(bins[bisect_left(ranks, ranks[-1] * percent / 100)])
        return min(float(f"{middle:.4g}"), slowest)

    return Latency(ranks[-1], percentile(50), percentile(95), percentile(99), slowest)
