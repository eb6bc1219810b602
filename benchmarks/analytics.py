"""Time the analytics tools, the console and the admin API over HTTP, on a large call log."""

import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import click
from sqlalchemy import text

from benchmarks.call_log import CallLogBenchmark
from benchmarks.load import cpu_seconds
from benchmarks.seed import AGENTS, analyze, seed_calls
from gateway.audit.usage.rollup import roll_up
from gateway.storage import Database
from tests.support import Gateway
from tests.support.admins import bearer, new_admin
from tests.support.postgres import Postgres

PERIODS = ("1h", "24h", "7d", "28d")
PLAIN_SQL = text(
    "SELECT category, tool, sum(count) FROM gateway_calls "
    "WHERE time > now() - CAST(CAST(:period AS text) AS interval) "
    "GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 10"
)


def all_cpu_seconds(pids: list[int]) -> float:
    return time.process_time() + sum(map(cpu_seconds, pids))


async def measure(work: Callable[[], Awaitable[object]], rounds: int, pids: list[int]) -> str:
    await work()  # to warm up
    taken, cpu_before = [], all_cpu_seconds(pids)
    for _ in range(rounds):
        began = time.perf_counter()
        await work()
        taken.append(time.perf_counter() - began)
    cpu = (all_cpu_seconds(pids) - cpu_before) / rounds
    return f"{statistics.median(taken) * 1000:,.0f} ({cpu * 1000:,.0f})"


async def table(gateway: Gateway, postgres: Postgres, rounds: int, database: Database) -> str:
    key = gateway.agent("analytics").key
    as_admin = bearer(new_admin(gateway).token)

    async def call_tool(tool: str, period: str, **only: str) -> dict:
        answer = gateway.call("analytics", tool, {"period": period, **only}, key=key)
        if answer.get("isError"):
            raise click.ClickException(f"{tool} failed: {answer['content']}")
        return answer["structuredContent"]["result"]

    async def load(address: str, period: str) -> None:
        gateway.http.get(address + period, headers=as_admin).raise_for_status()

    async def plain_sql(period: str) -> None:
        async with database.engine.connect() as connection:
            await connection.execute(PLAIN_SQL, {"period": period})

    tools = ("get_top_tools", "get_agent_activity", "get_errors", "get_latency")
    cases = {
        "`get_usage`": partial(call_tool, "get_usage"),
        "`get_usage` of one agent": partial(call_tool, "get_usage", agent=AGENTS[0]),
        **{f"`{tool}`": partial(call_tool, tool) for tool in tools},
        "the console's overview": partial(load, "/admin?period="),
        "a filtered page of calls": partial(
            load, f"/admin/calls?agent={AGENTS[1]}&outcome=tool_error&since="
        ),
        "top tools by plain SQL": plain_sql,
    }
    lines = [["ms (CPU ms)", *PERIODS], ["---"] * (len(PERIODS) + 1)]
    pids = [gateway.pid, postgres.pid]
    for title, work in cases.items():
        lines.append([title, *[await measure(partial(work, p), rounds, pids) for p in PERIODS]])

    logged = gateway.sql("SELECT sum(count) AS calls FROM gateway_calls")[0]["calls"]
    counted = (await call_tool("get_top_tools", "30d"))["total"]["calls"]
    if counted != logged:
        raise click.ClickException(f"The log has {logged} calls, but {counted} were counted.")
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


@click.command(context_settings={"show_default": True})
@click.option("--calls", type=click.IntRange(1), default=1_000_000, help="Rows in the log.")
@click.option("--days", type=click.FloatRange(0, 29.9), default=29, help="How far back they go.")
@click.option("--rounds", type=click.IntRange(1), default=7, help="Timings for each cell.")
def main(calls, days, rounds) -> None:
    """Measure statistics, pages and export on a throwaway PostgreSQL."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() as postgres,
        closing(Gateway(Path(folder), database_url=postgres.url)) as gateway,
    ):
        click.echo(f"Writing {calls:,} calls over {days:g} days", err=True)
        gateway.with_database(lambda database: seed_calls(database, calls, days))
        before = all_cpu_seconds([postgres.pid])
        gateway.with_database(roll_up)
        rollup_us = (all_cpu_seconds([postgres.pid]) - before) / calls * 1e6
        click.echo(f"The rollup took {rollup_us:.0f} µs of CPU for each call.\n")
        gateway.with_database(analyze)
        gateway.start()
        click.echo(gateway.with_database(partial(table, gateway, postgres, rounds)) + "\n")
        call_log = CallLogBenchmark(gateway, postgres.pid, rounds)
        for line in call_log.pages():
            click.echo(line)
        click.echo(f"\n{call_log.export()}")
        if call_log.misses:
            click.echo(f"\nThese missed their target: {'; '.join(call_log.misses)}.")


if __name__ == "__main__":
    main()
