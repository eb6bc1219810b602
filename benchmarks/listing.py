"""Measure how long a list of many tools takes for an agent that has many grants."""

import asyncio
import statistics
import time

from sqlalchemy import insert

from benchmarks import client
from benchmarks.load import BenchmarkError, Target
from benchmarks.testbed import RunOptions, Testbed, many_tools, with_key
from gateway.clock import utc_now
from gateway.storage import Database, tables
from tests.support import Gateway

_GLOBS = ("echo_{}", "*o_{}", "ech?_{}")  # each matches one tool


def listing(testbed: Testbed, options: RunOptions) -> dict:
    """Time whole requests, which bounds how long one blocks the worker.

    The tools are in one category, which every grant names. Each round's agent has other grants, so
    no decision is cached.
    """
    grants, tools = options.scaled(500), options.scaled(2000)
    gateway = many_tools(testbed, ["many"], tools)
    keys = [_add_agent(gateway, grants, tools, number) for number in range(options.rounds)]
    with testbed.serving(gateway) as server:
        times = [
            asyncio.run(_time_list(with_key(server, "many", key), tools - grants)) for key in keys
        ]
    return {"grants": grants, "tools": tools, "list_ms": statistics.median(times) * 1e3}


def _add_agent(gateway: Gateway, grants: int, tools: int, number: int) -> str:
    """Create an agent that may use the category, except for `grants` of its tools."""
    agent = gateway.agent("many")
    denied = [(number * grants + offset) % tools for offset in range(grants)]
    rows = [
        {"pattern": f"many/{_GLOBS[(tool + number) % len(_GLOBS)].format(tool)}"} for tool in denied
    ]
    statement = insert(tables.grants).values(agent=agent.name, effect="deny", created_at=utc_now())

    async def write(database: Database) -> None:
        async with database.engine.begin() as connection:
            await connection.execute(statement, rows)

    gateway.with_database(write)
    return agent.key


async def _time_list(target: Target, expected: int) -> float:
    async with client.open_session() as session:
        began = time.perf_counter()
        async with await client.post(session, target, "tools/list", {}) as response:
            await response.read()
            seconds = time.perf_counter() - began
            listed = len((await response.json())["result"]["tools"])
    if listed != expected:
        raise BenchmarkError(f"{target.url} listed {listed} tools, not {expected}")
    return seconds
