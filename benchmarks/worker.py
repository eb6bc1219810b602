"""Measure one worker's start-up time, latency and memory."""

import asyncio
import re
import statistics
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import client
from benchmarks.load import Target, cpu_seconds, measure, memory_mb, summarize
from benchmarks.testbed import LOCAL, RunOptions, Testbed, with_key

_CATEGORIES = {"local": "bench", "proxied": "proxied"}
_STEPS = 10
_QUIET_SECONDS = 2  # by then a worker has returned its freed memory to the system


def start(testbed: Testbed, options: RunOptions) -> list[dict]:
    """Time start-up with every built-in category enabled, as by default, and one upstream."""
    gateway = testbed.gateway(LOCAL + testbed.proxied)
    key, starts = gateway.agent("*").key, []
    for _ in range(options.rounds + 2):
        with testbed.serving(gateway) as server:
            figures = {
                "startup_seconds": server.startup_seconds,
                "cpu_seconds": cpu_seconds(server.pid),
                "memory_mb": memory_mb(server.pid),
            }
            for work, category in _CATEGORIES.items():
                first = measure(with_key(server, category, key), connections=1, calls=1)
                figures[f"first_{work}_ms"] = 1e3 / first.calls_per_second
            starts.append(figures)
    return [{name: statistics.median(one[name] for one in starts) for name in starts[0]}]


def latency(testbed: Testbed, options: RunOptions) -> list[dict]:
    targets = _targets(testbed)
    for target in targets.values():
        measure(target, calls=100)  # `start` times the first calls
    return [
        {"work": work, "connections": count}
        | summarize([measure(target, connections=count, seconds=options.seconds)])
        for work, target in targets.items()
        for count in (1, 10)
    ]


def memory(testbed: Testbed, options: RunOptions) -> list[dict]:
    rows = []
    for size, send, totals in (
        ("small", _echo_small, {"local": 900_000, "proxied": 100_000}),
        ("10 MB", _echo_ten_megabytes, {"local": 100, "proxied": 100}),
    ):
        each_step = {work: options.scaled(total // _STEPS) for work, total in totals.items()}
        targets, readings = _targets(testbed), []
        pid = targets["local"].pid
        for _ in range(_STEPS):
            for work, calls in each_step.items():
                send(targets[work], calls)
            time.sleep(_QUIET_SECONDS)
            readings.append(memory_mb(pid))
        total = sum(each_step.values()) * _STEPS
        rows.append({"size": size, "calls": total, "memory_mb": readings, "peak_mb": _peak_mb(pid)})
    return rows


def _targets(testbed: Testbed) -> dict[str, Target]:
    gateway = testbed.gateway(LOCAL + testbed.proxied)
    key = gateway.agent("*").key
    server = testbed.run(testbed.serving(gateway))
    return {work: with_key(server, category, key) for work, category in _CATEGORIES.items()}


def _echo_small(target: Target, calls: int) -> None:
    measure(replace(target, run_deferred_work=None), connections=64, calls=calls)


def _echo_ten_megabytes(target: Target, calls: int) -> None:
    async def run_sequentially() -> None:
        async with client.open_session() as session:
            for number in range(calls):
                await client.echo(session, target, f"call {number:4} " * 1_000_000)

    asyncio.run(run_sequentially())


def _peak_mb(pid: int) -> float:
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
    )
