"""The dimensions and measures of usage statistics, and how a logged call maps to them.

No other column of the log reaches a statistic.
"""

import math
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Double,
    Integer,
    Select,
    and_,
    case,
    cast,
    func,
    or_,
    select,
    tuple_,
)

from gateway.audit.rows import REFUSED
from gateway.storage.tables import calls, usage_names

# Totals are grouped by each of these sets of columns. Grouping by all columns at once would give
# nearly a row for each call. A query uses the first set that has the columns it needs.
FACETS = {
    "outcomes": ("outcome",),
    "latency": ("bin",),
    "agents": ("agent", "outcome"),
    "tools": ("category", "tool", "outcome"),
    "agent_tools": ("agent", "category", "tool", "outcome"),
    "tool_latency": ("category", "tool", "bin"),
}
# What a column holds when it has no value, since a primary key admits no NULL.
BLANKS = {"agent": "", "category": "", "tool": "", "outcome": "", "bin": 0}

# Latency bin 1 is a microsecond, and each next bin is 10% more. Refusals get bin 0.
_BIN_RATIO = 1.1
_FIRST_BIN_MS = 0.001

# Only a call to a tool that exists can have these outcomes.
_REACHED_A_TOOL = ("ok", "tool_error", "input_required", "approval_required")


def middle_of_bin(number: int) -> float:
    return _FIRST_BIN_MS * _BIN_RATIO ** (number - 1)


def call_rows(dialect: str) -> Select[*tuple[Any, ...]]:
    """Select the dimensions and measures of each row in the log.

    A name that a caller made up is left blank: it could multiply the rows of totals, and it is
    untrusted text, like a resource's URI.
    """
    reached = calls.c.outcome.in_(_REACHED_A_TOOL)
    known_category = calls.c.category.in_(select(usage_names.c.category))
    known_tool = tuple_(calls.c.category, calls.c.tool).in_(select(usage_names))
    is_tool = and_(calls.c.method == "tools/call", or_(reached, known_tool))
    growth = func.ln(calls.c.duration_ms / _FIRST_BIN_MS, type_=Double) / math.log(_BIN_RATIO)
    latency_bin = case(
        (calls.c.outcome.in_(REFUSED), 0),
        (calls.c.duration_ms <= _FIRST_BIN_MS, 1),
        else_=cast(func.round(growth), Integer) + 1,
    )
    return select(
        unix_seconds(dialect).label("start"),
        func.coalesce(calls.c.agent, "").label("agent"),
        func.coalesce(case((or_(reached, known_category), calls.c.category)), "").label("category"),
        func.coalesce(case((is_tool, calls.c.tool)), "").label("tool"),
        calls.c.outcome,
        latency_bin.label("bin"),
        calls.c.count.label("calls"),
        (calls.c.duration_ms * calls.c.count).label("total_ms"),
        calls.c.duration_ms.label("slowest_ms"),
    )


def unix_seconds(dialect: str) -> ColumnElement[int]:
    """Return the call's Unix time, rounded down to a second."""
    if dialect == "sqlite":
        return cast(func.strftime("%s", func.substr(calls.c.time, 1, 19)), BigInteger)
    return cast(func.floor(func.date_part("epoch", calls.c.time)), BigInteger)


def sums(rows: Any) -> list[ColumnElement[Any]]:
    """Return the aggregates of the three measures, over call rows or stored totals."""
    return [
        cast(func.sum(rows.c.calls), BigInteger).label("calls"),
        func.sum(rows.c.total_ms).label("total_ms"),
        func.max(rows.c.slowest_ms).label("slowest_ms"),
    ]
