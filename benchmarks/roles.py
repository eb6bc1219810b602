"""Measure a call that ten roles decide, beside one that an agent's own grant decides."""

from collections import defaultdict

from benchmarks.load import measure, summarize
from benchmarks.testbed import LOCAL, RunOptions, Testbed, with_key
from gateway.admin.roles import create_role
from gateway.auth.agents import create_agent
from gateway.core.grant import Grant
from gateway.core.patterns import parse_pattern
from gateway.storage import Database


def roles(testbed: Testbed, options: RunOptions) -> list[dict]:
    gateway = testbed.gateway(LOCAL)
    keys = {"its own grant": gateway.agent("bench").key}
    keys["ten roles"] = gateway.with_database(_create_member)
    server = testbed.run(testbed.serving(gateway))
    targets = {title: with_key(server, "bench", key) for title, key in keys.items()}
    for target in targets.values():
        measure(target, calls=1000)
    samples = defaultdict(list)
    for _ in range(options.rounds):  # in turns, so that a drift affects both alike
        for title, target in targets.items():
            samples[title].append(measure(target, seconds=options.seconds))
    return [{"caller": title} | summarize(taken) for title, taken in samples.items()]


async def _create_member(database: Database) -> str:
    names = [f"team-{number}" for number in range(10)]
    for name in names:
        grants = [
            Grant(parse_pattern("bench/ec*")),
            Grant(parse_pattern(f"bench/delete_{name}"), "deny"),
            Grant(parse_pattern(f"{name}/*"), "approval", "args.amount > 100"),
        ]
        await create_role(database, name, grants, actor="benchmark")
    return (await create_agent(database, "member", roles=names, actor="benchmark")).key
