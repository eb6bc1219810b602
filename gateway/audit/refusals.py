"""Bounding what one agent's refused calls add to the log. What is not stored is still counted."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.audit.rows import CallIds, Row
from gateway.config.models import Log

SHORT_BODY_BYTES = 512  # what is kept of a body once the agent's bytes are spent

_DAY_SECONDS = 86400
# Rows of counts have a budget too, or a steady flood would add some every few seconds.
_COUNT_ROWS_BURST = 200
_COUNT_ROWS_PER_SECOND = 1 / 60
_MAX_NAMED_GROUPS = 100


class _Bucket:
    """A token bucket that may be overdrawn. Its size and rate are given anew, since they reload."""

    def __init__(self) -> None:
        self.spent = 0.0
        self._checked = time.monotonic()

    def has_room(self, size: float, per_second: float) -> bool:
        now = time.monotonic()
        self.spent = max(0, self.spent - (now - self._checked) * per_second)
        self._checked = now
        return self.spent + 1 <= size


class Group(NamedTuple):
    """What the refusals that one row counts have in common, beside their agent."""

    key_id: str | None
    category: str | None  # only one that exists
    outcome: str
    entrance: str
    method: str | None = None
    tool: str | None = None


@dataclass(slots=True)
class _Count:
    since: float  # Unix time
    calls: int = 0
    total_ms: float = 0


@dataclass(slots=True)
class RefusalBudget:
    """How much more one worker may store of one agent's refusals."""

    rows: _Bucket = field(default_factory=_Bucket)
    body_bytes: _Bucket = field(default_factory=_Bucket)

    def take_row(self, settings: Log) -> bool:
        allowed = settings.refusal_rows_per_day
        has_room = self.rows.has_room(allowed, allowed / _DAY_SECONDS)
        self.rows.spent += has_room
        return has_room

    def max_body_bytes(self, settings: Log) -> int:
        allowed = settings.refusal_bytes_per_day
        has_room = self.body_bytes.has_room(allowed, allowed / _DAY_SECONDS)
        return settings.body_bytes if has_room else min(settings.body_bytes, SHORT_BODY_BYTES)

    def charge(self, *bodies: str | None) -> None:
        for body in filter(None, bodies):
            self.body_bytes.spent += max(0, len(body.encode()) - SHORT_BODY_BYTES)


class RefusalCounts:
    """The refusals that got no row of their own, until they are written as totals."""

    def __init__(self, ids: CallIds) -> None:
        self._ids = ids
        self._pending: dict[str | None, dict[Group, _Count]] = {}
        self._rows_written: dict[str, _Bucket] = {}

    def add(self, agent: str | None, group: Group, duration_ms: float) -> None:
        counts = self._pending.setdefault(agent, {})
        if group not in counts and len(counts) >= _MAX_NAMED_GROUPS:
            group = group._replace(method=None, tool=None)  # a caller can make up any number
        count = counts.setdefault(group, _Count(time.time()))
        count.calls += 1
        count.total_ms += duration_ms

    def take_rows(self, *, everything: bool = False) -> Iterator[Row]:
        """Yield the totals that are due. An agent that has had many keeps adding to its own."""
        for agent in list(self._pending):
            if agent is not None and not everything:
                written = self._rows_written.setdefault(agent, _Bucket())
                if not written.has_room(_COUNT_ROWS_BURST, _COUNT_ROWS_PER_SECOND):
                    continue
                written.spent += len(self._pending[agent])
            for group, count in self._pending.pop(agent).items():
                yield Row(
                    id=self._ids.mint(),
                    time=count.since,
                    agent=agent,
                    reason="Counted together, not stored one by one.",
                    duration_ms=round(count.total_ms / count.calls, 3),
                    count=count.calls,
                    **group._asdict(),
                )
