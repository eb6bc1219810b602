"""What a call costs among many agents, tools and logged calls, against the small case."""

import json
import random
from dataclasses import replace
from functools import partial

from benchmarks.launch import SERVERS
from benchmarks.load import Target, measure, summarize
from benchmarks.population import add_agents
from benchmarks.seed import analyze, seed_calls
from benchmarks.stage import Effort, Stage, ask_database
from gateway.audit.usage.rollup import roll_up


def scale(stage: Stage, effort: Effort) -> list[dict]:
    sizes = [{"agents": 10, "tools": 10, "logged": 100}] + [
        {
            "agents": effort.of(100_000 // part),
            "tools": effort.of(5_000 // part),
            "logged": effort.of(1_000_000 // part),
        }
        for part in (10, 1)
    ]
    targets = [populated(stage, **size) for size in sizes]
    # Every key's first call, which reads it from the database, is measured apart.
    firsts = [
        measure(target, calls=size["agents"]) for target, size in zip(targets, sizes, strict=True)
    ]
    rounds = [
        [measure(reshuffled(target), seconds=effort.seconds) for target in targets]
        for _ in range(effort.rounds + 2)
    ]
    return [
        {**size, "first_cpu_us": first.cpu_us, "startup_seconds": target.startup_seconds}
        | summarize(taken)
        for size, target, first, *taken in zip(sizes, targets, firsts, *rounds, strict=True)
    ]


def populated(stage: Stage, agents: int, tools: int, logged: int) -> Target:
    each = min(tools, 100)
    categories = [f"many-{number}" for number in range(tools // each)]
    path = json.dumps(str(SERVERS / "gateway_many.py"))
    gateway = stage.gateway("".join(f"[categories.{name}]\npath = {path}\n" for name in categories))
    gateway.env["TOOLS_PER_CATEGORY"] = str(each)
    callers = gateway.folder / "callers"
    with callers.open("w") as lines:
        for category, key in add_agents(gateway, agents, categories):
            lines.write(f"/mcp/{category} {key}\n")
    for step in (partial(seed_calls, total=logged, days=0.01), roll_up, analyze):
        gateway.with_database(step)
    ask_database(gateway, "CHECKPOINT")  # or it would fall in a burst
    return replace(stage.run(stage.serving(gateway)), tool="echo_@T@", tools=each, callers=callers)


def reshuffled(target: Target) -> Target:
    """A burst is too short to reach every key, and must not always use the same ones."""
    lines = target.callers.read_text().splitlines(keepends=True)
    random.shuffle(lines)
    target.callers.write_text("".join(lines))
    return target
