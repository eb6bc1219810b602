"""Time the admin API's pages of a large call log, and measure the memory that an export uses."""

import statistics
import time
from collections.abc import Iterator

import click
import psutil

from benchmarks.load import cpu_seconds
from benchmarks.seed import AGENTS, DISJOINT_PAIR, TOOLS
from tests.support import Gateway
from tests.support.admins import bearer, new_admin

TARGET_MS = 300
_MAX_GROWTH_MB = 20

BUSY_AGENT, RARE_AGENT, DISJOINT_AGENT = AGENTS[0], AGENTS[-1], DISJOINT_PAIR[0]
(BUSY_CATEGORY, BUSY_TOOL), (_, SECOND_TOOL), (RARE_CATEGORY, RARE_TOOL) = *TOOLS[:2], TOOLS[-1]
FILTERS = {
    "no filter": {},
    "the busiest agent": {"agent": BUSY_AGENT},
    "the rarest agent": {"agent": RARE_AGENT},
    "a category": {"category": RARE_CATEGORY},
    "the rarest tool": {"tool": RARE_TOOL},
    "the rarest outcome": {"outcome": "timeout"},
    "a parent that has no calls": {"parent_id": "none"},
    "the last 7 days": {"since": "7d"},
    "rare agent, tool and outcome": {"agent": RARE_AGENT, "tool": RARE_TOOL, "outcome": "timeout"},
    "busy agent, rare tool and outcome": {
        "agent": BUSY_AGENT,
        "tool": RARE_TOOL,
        "outcome": "timeout",
    },
    "rare agent, busy tool, rare outcome": {
        "agent": RARE_AGENT,
        "tool": BUSY_TOOL,
        "outcome": "timeout",
    },
    # The worst cases: each filter is common, so the planner expects to find a page at once.
    "busy agent and an outcome it never had": {"agent": BUSY_AGENT, "outcome": "unauthenticated"},
    "busy category and another's busy tool": {"category": BUSY_CATEGORY, "tool": SECOND_TOOL},
    "busy agent and category that never met": {"agent": DISJOINT_AGENT, "category": BUSY_CATEGORY},
    "busy agent and tool that never met": {"agent": DISJOINT_AGENT, "tool": BUSY_TOOL},
    "the same, and the commonest outcome": {
        "agent": DISJOINT_AGENT,
        "tool": BUSY_TOOL,
        "outcome": "ok",
    },
}


class CallLogBenchmark:
    """Measures reads of the call log, and lists the cases that miss their target in `misses`."""

    def __init__(self, gateway: Gateway, database_pid: int, rounds: int) -> None:
        self._gateway = gateway
        self._pids = [gateway.pid, database_pid]
        self._rounds = rounds
        self._headers = bearer(new_admin(gateway, read_only=True).token)
        self.misses: list[str] = []

    def pages(self) -> Iterator[str]:
        yield "| a page of calls | calls shown | ms | slowest | CPU ms |"
        yield "| --- | --- | --- | --- | --- |"
        middle = self._gateway.sql(
            "SELECT id FROM gateway_calls WHERE seq = (SELECT max(seq) / 2 FROM gateway_calls)"
        )
        for title, where in (FILTERS | {"halfway down": {"cursor": middle[0]["id"]}}).items():
            shown = self._get(where).json()["items"]
            if any(
                call.get(name, value) != value for call in shown for name, value in where.items()
            ):
                raise click.ClickException(f"A page for {where} holds other calls.")
            yield self._row(title, len(shown), where)

    def export(self) -> str:
        expected = self._gateway.sql("SELECT count(*) AS rows FROM gateway_calls")[0]["rows"]
        server = psutil.Process(self._gateway.pid)
        before = peak = server.memory_info().rss
        lines, size, began = 0, 0, time.perf_counter()
        with self._gateway.http.stream(
            "GET", "/admin/api/calls/export", headers=self._headers
        ) as response:
            for chunk in response.iter_bytes():
                lines, size = lines + chunk.count(b"\n"), size + len(chunk)
                peak = max(peak, server.memory_info().rss)
        if lines != expected:
            raise click.ClickException(f"The log has {expected} rows, but {lines} were exported.")
        if peak - before > _MAX_GROWTH_MB * 1e6:
            self.misses.append("the export's memory")
        return (
            f"Exporting {lines:,} calls ({size / 1e6:,.0f} MB) took "
            f"{time.perf_counter() - began:.0f} s. The server had {before / 1e6:.0f} MB before, "
            f"and {peak / 1e6:.0f} MB at most."
        )

    def _row(self, title: str, shown: int, query: dict) -> str:
        self._get(query)  # to warm up
        taken, cpu_before = [], sum(map(cpu_seconds, self._pids))
        for _ in range(self._rounds):
            taken.append(self._get(query).elapsed.total_seconds() * 1000)
        cpu = (sum(map(cpu_seconds, self._pids)) - cpu_before) / self._rounds * 1000
        median = statistics.median(taken)
        if median >= TARGET_MS:
            self.misses.append(title)
        return f"| {title} | {shown} | {median:,.0f} | {max(taken):,.0f} | {cpu:,.0f} |"

    def _get(self, query: dict):
        response = self._gateway.http.get("/admin/api/calls", params=query, headers=self._headers)
        return response.raise_for_status()
