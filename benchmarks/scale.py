"""Measure the cost of a call as the numbers of agents, tools and logged calls grow."""

import random
from dataclasses import replace
from functools import partial

from benchmarks.listing import listing
from benchmarks.load import Target, measure, summarize
from benchmarks.seed import analyze, seed_calls
from benchmarks.seed_agents import add_agents
from benchmarks.testbed import RunOptions, Testbed, many_tools, query_scalar
from gateway.audit.usage.rollup import roll_up


def scale(testbed: Testbed, options: RunOptions) -> list[dict]:
    sizes = [{"agents": 10, "tools": 10, "logged": 100}] + [
        {
            "agents": options.scaled(100_000 // part),
            "tools": options.scaled(5_000 // part),
            "logged": options.scaled(1_000_000 // part),
        }
        for part in (10, 1)
    ]
    targets = [start_seeded_gateway(testbed, **size) for size in sizes]
    # Every key's first call, which reads it from the database, is measured separately.
    firsts = [
        measure(target, calls=size["agents"]) for target, size in zip(targets, sizes, strict=True)
    ]
    rounds = [
        [measure(reshuffled(target), seconds=options.seconds) for target in targets]
        for _ in range(options.rounds + 2)
    ]
    rows = [
        {**size, "first_cpu_us": first.cpu_us, "startup_seconds": target.startup_seconds}
        | summarize(taken)
        for size, target, first, *taken in zip(sizes, targets, firsts, *rounds, strict=True)
    ]
    rows[-1]["listing"] = listing(testbed, options)
    return rows


def start_seeded_gateway(testbed: Testbed, agents: int, tools: int, logged: int) -> Target:
    each = min(tools, 100)
    categories = [f"many-{number}" for number in range(tools // each)]
    gateway = many_tools(testbed, categories, each)
    callers = gateway.folder / "callers"
    with callers.open("w") as lines:
        for category, key in add_agents(gateway, agents, categories):
            lines.write(f"/mcp/{category} {key}\n")
    for step in (partial(seed_calls, total=logged, days=0.01), roll_up, analyze):
        gateway.with_database(step)
    query_scalar(gateway, "CHECKPOINT")  # otherwise one would run during a burst
    return replace(
        testbed.run(testbed.serving(gateway)), tool="echo_@T@", tools=each, callers=callers
    )


def reshuffled(target: Target) -> Target:
    """Shuffle the keys, since a burst is too short to use them all."""
    lines = target.callers.read_text().splitlines(keepends=True)
    random.shuffle(lines)
    target.callers.write_text("".join(lines))
    return target
