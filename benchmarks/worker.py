"""One worker: how soon it serves, how quickly it answers, and how much memory it keeps."""

import asyncio
import re
import statistics
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import client
from benchmarks.load import Target, cpu_seconds, measure, memory_mb, summarize
from benchmarks.stage import LOCAL, Effort, Stage, with_key

_CATEGORIES = {"local": "bench", "proxied": "proxied"}
_STEPS = 10
_QUIET_SECONDS = 2  # by then a worker has given back what it has freed


def start(stage: Stage, effort: Effort) -> list[dict]:
    """Every built-in category is on, as it is by default, and there is one upstream."""
    gateway = stage.gateway(LOCAL + stage.proxied)
    key, starts = gateway.agent("*").key, []
    for _ in range(effort.rounds + 2):
        with stage.serving(gateway) as server:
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


def latency(stage: Stage, effort: Effort) -> list[dict]:
    targets = _targets(stage)
    for target in targets.values():
        measure(target, calls=100)  # `start` times the first calls
    return [
        {"work": work, "connections": count}
        | summarize([measure(target, connections=count, seconds=effort.seconds)])
        for work, target in targets.items()
        for count in (1, 10)
    ]


def memory(stage: Stage, effort: Effort) -> list[dict]:
    rows = []
    for size, send, totals in (
        ("small", _echo_briefly, {"local": 900_000, "proxied": 100_000}),
        ("10 MB", _echo_ten_megabytes, {"local": 100, "proxied": 100}),
    ):
        each_step = {work: effort.of(total // _STEPS) for work, total in totals.items()}
        targets, readings = _targets(stage), []
        pid = targets["local"].pid
        for _ in range(_STEPS):
            for work, calls in each_step.items():
                send(targets[work], calls)
            time.sleep(_QUIET_SECONDS)
            readings.append(memory_mb(pid))
        total = sum(each_step.values()) * _STEPS
        rows.append({"size": size, "calls": total, "memory_mb": readings, "peak_mb": _peak_mb(pid)})
    return rows


def _targets(stage: Stage) -> dict[str, Target]:
    gateway = stage.gateway(LOCAL + stage.proxied)
    key = gateway.agent("*").key
    server = stage.run(stage.serving(gateway))
    return {work: with_key(server, category, key) for work, category in _CATEGORIES.items()}


def _echo_briefly(target: Target, calls: int) -> None:
    measure(replace(target, settle=None), connections=64, calls=calls)


def _echo_ten_megabytes(target: Target, calls: int) -> None:
    async def in_turn() -> None:
        async with client.open_session() as session:
            for number in range(calls):
                await client.echo(session, target, f"call {number:4} " * 1_000_000)

    asyncio.run(in_turn())


def _peak_mb(pid: int) -> float:
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
    )
