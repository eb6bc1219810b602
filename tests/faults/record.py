"""The record of a run: the injected faults, the clients' calls and the database's contents."""

from collections import Counter
from dataclasses import dataclass, field

from tests.faults.clients import Call

# A quarter of limits.call_seconds. The gateway needs about five seconds to detect a freeze.
MAX_OUTAGE_RESPONSE_SECONDS = 15


@dataclass
class Span:
    """An interval of monotonic time."""

    began: float
    ended: float = float("inf")

    def overlaps(self, call):
        return call.began < self.ended and call.ended > self.began

    def contains(self, call):
        return self.began < call.began and call.ended < self.ended


@dataclass
class FaultWindow(Span):
    """The time from a fault's injection until every kind of call works again on both replicas."""

    name: str = ""
    expected_failures: frozenset[str] = frozenset()  # an outcome, or "kind:outcome"
    recovered_in: float | None = None

    def explains(self, call):
        return self.overlaps(call) and bool(
            {call.outcome, f"{call.kind}:{call.outcome}"} & self.expected_failures
        )


@dataclass
class Record:
    """Everything that the checks examine."""

    calls: list[Call]
    fault_windows: list[FaultWindow] = field(default_factory=list)
    restarts: list[Span] = field(default_factory=list)
    outages: list[Span] = field(default_factory=list)  # while the database was known to be down
    killed_in_outage: list[tuple[int, Span]] = field(default_factory=list)
    revoked_at: dict[str, float] = field(default_factory=dict)
    bystander_keys: set[str] = field(default_factory=set)  # used only beside a greedy agent
    max_response_seconds: float = MAX_OUTAGE_RESPONSE_SECONDS
    written: Counter[str] = field(default_factory=Counter)
    logged: set[str] = field(default_factory=set)

    def read_database(self, operator):
        titles = operator.sql("SELECT title FROM gateway_proposals")
        self.written = Counter(row["title"] for row in titles)
        self.logged = {row["id"] for row in operator.sql("SELECT id FROM gateway_calls")}
