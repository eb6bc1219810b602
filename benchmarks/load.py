"""Send one burst of verified echo calls, and measure its cost."""

import contextlib
import ipaddress
import json
import os
import statistics
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from tests.support import MODERN
from tests.support.messages import build_request

SCRIPT = Path(__file__).with_name("echo.lua")
_TIMEOUT_SECONDS = 60


class BenchmarkError(Exception):
    """A measurement is invalid, so no results are reported."""


@dataclass(frozen=True)
class Target:
    """A running server with an echo tool."""

    url: str
    pid: int
    startup_seconds: float
    tool: str = "echo"  # @T@ in it stands for a random number below `tools`
    tools: int = 1
    headers: tuple[tuple[str, str], ...] = ()
    callers: Path | None = None  # a path and a key on each line, used in turn
    database_pid: int | None = None
    # For a server with a call log: returns how many calls are in it.
    count_logged: Callable[[], int] | None = None
    # Runs the database's background work for the calls so far, so that its CPU is counted.
    run_deferred_work: Callable[[], object] | None = None


@dataclass(frozen=True)
class Sample:
    """The measurements of one burst."""

    calls_per_second: float
    cpu_us: float
    database_cpu_us: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    memory_mb: float


def measure(
    target: Target,
    revision: str = MODERN,
    connections: int = 32,
    *,
    seconds: float = 3600,
    calls: int = 10**9,
) -> Sample:
    """Send calls until `seconds` or `calls` is reached, and wait for the last response."""
    logged_before = target.count_logged() if target.count_logged else 0
    cpu_before, database_before = cpu_seconds(target.pid), cpu_seconds(target.database_pid)
    run = run_wrk(target, revision, connections, seconds, calls)
    cpu = cpu_seconds(target.pid) - cpu_before
    if target.run_deferred_work:
        target.run_deferred_work()
    database_cpu = cpu_seconds(target.database_pid) - database_before
    answered = run["right"]
    if target.count_logged and (logged := target.count_logged() - logged_before) < answered:
        raise BenchmarkError(f"{answered} calls were answered, but only {logged} were logged")
    require_loopback(target.pid)
    return Sample(
        calls_per_second=answered / run["seconds"],
        cpu_us=cpu / answered * 1e6,
        database_cpu_us=database_cpu / answered * 1e6,
        p50_ms=run["p50"] / 1e3,
        p95_ms=run["p95"] / 1e3,
        p99_ms=run["p99"] / 1e3,
        memory_mb=memory_mb(target.pid),
    )


def summarize(samples: Sequence[Sample]) -> dict[str, float]:
    values = {name: [getattr(sample, name) for sample in samples] for name in asdict(samples[0])}
    medians = {name: statistics.median(taken) for name, taken in values.items()}
    return medians | {"cpu_us_least": min(values["cpu_us"]), "cpu_us_most": max(values["cpu_us"])}


def run_wrk(target: Target, revision: str, connections: int, seconds: float, calls: int) -> dict:
    params = {"name": target.tool, "arguments": {"text": "hello @N@"}}
    body, headers = build_request("tools/call", params, revision=revision, id="@N@")
    headers |= {"Content-Type": "application/json", **dict(target.headers)}
    template = json.dumps(body).replace('"@N@"', "@N@")
    max_seconds = int(seconds) + _TIMEOUT_SECONDS
    command = [
        *("wrk", "--threads=1", f"--connections={connections}", f"--duration={max_seconds}s"),
        *(f"--timeout={_TIMEOUT_SECONDS}s", f"--script={SCRIPT}"),
        *(f"--header={name}: {value}" for name, value in headers.items()),
        *(target.url, "--", template, seconds, calls, target.tools, target.callers or os.devnull),
    ]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise BenchmarkError(f"wrk failed: {done.stderr}")
    run = json.loads(done.stdout.splitlines()[-1])
    if run["wrong"] or run["lost"] or not run["seconds"]:
        raise BenchmarkError(
            f"{target.url} gave {run['right']} right answers, {run['wrong']} wrong ones "
            f"and lost {run['lost']}. {done.stderr}"
        )
    return run


def require_loopback(pid: int) -> None:
    for connection in psutil.Process(pid).net_connections():
        if connection.raddr and not ipaddress.ip_address(connection.raddr.ip).is_loopback:
            raise BenchmarkError(f"A server has connected to {connection.raddr.ip}")


def cpu_seconds(pid: int | None) -> float:
    """Return the user and system time of a process and its children, running or exited."""
    return sum_over_tree(pid, lambda process: sum(process.cpu_times()[:4])) if pid else 0


def memory_mb(pid: int) -> float:
    return sum_over_tree(pid, lambda process: process.memory_info().rss) / 1e6


def sum_over_tree(pid: int, read: Callable[[psutil.Process], float]) -> float:
    parent, total = psutil.Process(pid), 0.0
    for process in [parent, *parent.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += read(process)
    return total
