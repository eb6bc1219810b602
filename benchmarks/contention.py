"""Measure other callers' latency while many streams are open or many upstream calls wait."""

import asyncio
import resource
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from aiohttp import ClientSession

from benchmarks import client
from benchmarks.load import BenchmarkError, Target, measure, summarize
from benchmarks.seed_agents import add_agents
from benchmarks.testbed import LOCAL, RunOptions, Testbed, query_scalar, with_key

_CONNECTIONS = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
    "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
)
_HELD = f"{_CONNECTIONS} AND xact_start < now() - interval '1 second'"


def contention(testbed: Testbed, options: RunOptions) -> list[dict]:
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # for the clients and the upstream
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    gateway = testbed.gateway(LOCAL + testbed.proxied)
    size, key = options.scaled(1000), gateway.agent("bench").key
    agents = add_agents(gateway, size, ["proxied"])
    server = testbed.run(testbed.serving(gateway))
    other = with_key(server, "bench", key)
    callers = [with_key(server, *agent) for agent in agents]

    def observe() -> dict:
        bursts = [measure(other, connections=10, seconds=options.seconds) for _ in range(3)]
        return summarize(bursts) | {
            "database_connections": query_scalar(gateway, _CONNECTIONS),
            "held_connections": query_scalar(gateway, _HELD),
        }

    async def run_sequentially() -> list[dict]:
        rows = []
        async with client.open_session() as session:
            for title, background_load in {
                "nothing": nullcontext(),
                f"{size:,} open streams": open_streams(session, callers),
                f"{size:,} slow upstream calls": pending_calls(session, callers, testbed.upstream),
            }.items():
                async with background_load:
                    rows.append({"beside": title} | await asyncio.to_thread(observe))
        return rows

    return asyncio.run(run_sequentially())


@asynccontextmanager
async def open_streams(session: ClientSession, callers: list[Target]) -> AsyncIterator[None]:
    wanted = {"notifications": {"toolsListChanged": True}}
    streams = []
    try:
        for caller in callers:
            streams.append(await client.post(session, caller, "subscriptions/listen", wanted))
            if b"acknowledged" not in await streams[-1].content.readuntil(b"\n\n"):
                raise BenchmarkError("A stream was not acknowledged")
        yield
        if ended := sum(stream.closed for stream in streams):
            raise BenchmarkError(f"{ended} streams ended early")
    finally:
        for stream in streams:
            stream.close()


@asynccontextmanager
async def pending_calls(
    session: ClientSession, callers: list[Target], upstream: Target
) -> AsyncIterator[None]:
    async with asyncio.TaskGroup() as calls:
        for number, caller in enumerate(callers):
            calls.create_task(client.echo(session, caller, f"hello {number}", "hold"))
        while int(await client.call(session, upstream, "held")) < len(callers):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        yield
        await client.call(session, upstream, "release")
