"""Fill a call log with synthetic traffic, through the gateway's own writer."""

import itertools
import json
import random
import time
from collections.abc import Iterator

from sqlalchemy import text

from gateway.audit.rows import REFUSED, Row
from gateway.audit.sinks import sink_for
from gateway.storage import Database

AGENTS = [f"agent-{number:02}" for number in range(50)]
TOOLS = [(f"category-{number % 10}", f"tool_{number:03}") for number in range(100)]
DISJOINT_PAIR = AGENTS[1], TOOLS[0][0]  # except for this pair, any agent calls any category
OUTCOME_SHARES = {
    "ok": 90,
    "tool_error": 3,
    "invalid_arguments": 2,
    "timeout": 0.5,
    "not_permitted": 1.5,
    "rate_limited": 1,
    "unknown_tool": 1,
    "unauthenticated": 1,
}
_ROWS_PER_COMMIT = 5000


def made_up_calls(total: int, days: float) -> Iterator[Row]:
    """Yield calls evenly spread up to now. The nth agent and tool appear 1/n as often."""
    rng = random.Random(1)
    began, gap = time.time() - days * 86400, days * 86400 / total
    agents, tools = _by_rank(rng, AGENTS), _by_rank(rng, list(enumerate(TOOLS)))
    outcomes = _drawn(rng, list(OUTCOME_SHARES), list(OUTCOME_SHARES.values()))
    for number in range(total):
        when, outcome = began + number * gap, next(outcomes)
        agent, (rank, (category, tool)), count = next(agents), next(tools), 1
        if (agent, category) == DISJOINT_PAIR:
            agent = AGENTS[0]
        if outcome == "unknown_tool":
            tool = f"invented_{number}"
        if outcome == "unauthenticated":
            agent, category, count = None, f"invented-{number}", rng.choice([1, 1, 1, 40])
        typical_ms = 0.3 if outcome in REFUSED else 2 * 1.6 ** (rank % 12)
        yield Row(
            id=f"{int(when * 1e6):013x}{number:011x}",
            time=when,
            agent=agent,
            key_id=agent and f"key-of-{agent}",
            category=category,
            method="tools/call",
            tool=tool,
            outcome=outcome,
            reason=f"allowed by the grant {category}" if outcome == "ok" else "It went wrong.",
            duration_ms=round(typical_ms * rng.lognormvariate(0, 0.8), 3),
            entrance="http",
            client="seed/1.0",
            revision="2025-11-25",
            address="127.0.0.1",
            count=count,
            arguments=json.dumps({"query": f"question {number} " * 5}),
            result=json.dumps({"content": [{"type": "text", "text": f"answer {number} " * 20}]}),
        )


async def seed_calls(database: Database, total: int = 1_000_000, days: float = 29) -> None:
    sink, rows = sink_for(database), made_up_calls(total, days)
    try:
        while batch := list(itertools.islice(rows, _ROWS_PER_COMMIT)):
            await sink.commit(batch.copy)
    finally:
        sink.close()
    await analyze(database)


async def analyze(database: Database) -> None:
    """Gather the statistics that a database which grew slowly would have."""
    if database.postgres:
        async with database.engine.connect() as connection:
            await connection.execution_options(isolation_level="AUTOCOMMIT")
            await connection.execute(text("VACUUM ANALYZE"))


def _by_rank(rng: random.Random, choices: list) -> Iterator:
    return _drawn(rng, choices, [1 / rank for rank in range(1, len(choices) + 1)])


def _drawn(rng: random.Random, choices: list, weights: list[float]) -> Iterator:
    while True:
        yield from rng.choices(choices, weights, k=1000)
