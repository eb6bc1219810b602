"""Create many agents at once by copying rows directly into the tables."""

import random
from collections.abc import Sequence

import asyncpg

from gateway.auth import tokens
from gateway.clock import utc_now
from gateway.storage import Database, tables
from tests.support import Gateway


def add_agents(gateway: Gateway, total: int, categories: Sequence[str]) -> list[tuple[str, str]]:
    """Create agents with one key and one grant each. Return shuffled (category, key) pairs."""
    now = utc_now()
    agents, keys, grants, callers = [], [], [], []
    for number in range(total):
        name, key = f"caller-{number}", tokens.new_token(tokens.AGENT_KEY_PREFIX)
        category = categories[number % len(categories)]
        agents.append((name, now))
        keys.append((f"key_{number:012}", name, tokens.digest_of(key, key[:4]), now))
        grants.append((name, category, "allow", now))
        callers.append((category, key))

    async def write(_: Database) -> None:
        connection = await asyncpg.connect(gateway.database_url)
        try:
            for table, columns, rows in (
                (tables.agents, ["name"], agents),
                (tables.keys, ["id", "agent", "digest"], keys),
                (tables.grants, ["agent", "pattern", "effect"], grants),
            ):
                await connection.copy_records_to_table(
                    table.name, columns=[*columns, "created_at"], records=rows
                )
        finally:
            await connection.close()

    gateway.with_database(write)
    random.Random(1).shuffle(callers)
    return callers
