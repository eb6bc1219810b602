"""Time `gateway policy apply` as a whole command, on an empty database and then unchanged."""

import json
import statistics
import time

from benchmarks.load import BenchmarkError
from benchmarks.testbed import LOCAL, RunOptions, Testbed
from tests.support import Gateway

_ROLES = 10


def apply_policy(testbed: Testbed, options: RunOptions) -> list[dict]:
    agents, rows = options.scaled(1000), []
    for database in ("SQLite", "PostgreSQL"):
        rounds = []
        for _ in range(min(options.rounds, 3)):
            url = testbed.database() if database == "PostgreSQL" else None
            gateway = Gateway(testbed.folder(), LOCAL, database_url=url)
            (gateway.folder / "policy.toml").write_text(_policy(agents))
            gateway.cli("migrate")
            rounds.append([_time_apply(gateway, changes) for changes in (agents + _ROLES, 0)])
        first, again = map(statistics.median, zip(*rounds, strict=True))
        rows.append({"database": database, "agents": agents, "seconds": first, "again": again})
    return rows


def _policy(agents: int) -> str:
    """Give each agent two roles, a limit and two grants, one with a rule that no other has."""
    roles = [f'[roles.r{n}]\ngrants = [{{ allow = "bench" }}]\n' for n in range(_ROLES)]
    tables = [
        f"""[agents.agent-{n}]
description = "Agent number {n}"
owner = "team-{n % 40}@example.com"
roles = ["r{n % _ROLES}", "r{(n + 1) % _ROLES}"]
grants = [{{ allow = "analytics" }}, {{ deny = "bench/echo", when = "args.text == 'not {n}'" }}]
limits = [{{ rate = "{n + 1}/minute" }}]
"""
        for n in range(agents)
    ]
    tests = [
        f"""[[tests]]
agent = "agent-{n}"
call = "bench/echo"
args = {{ text = "not {n}" }}
expect = "deny"
"""
        for n in range(0, agents, 10)
    ]
    return "\n".join([*roles, *tables, *tests])


def _time_apply(gateway: Gateway, changes: int) -> float:
    began = time.monotonic()
    done = gateway.run("policy", "apply", "policy.toml", "--json")
    seconds = time.monotonic() - began
    if done.returncode or len(json.loads(done.stdout)["changes"]) != changes:
        raise BenchmarkError(f"Applying did not make {changes} changes. {done.stderr}")
    return seconds
