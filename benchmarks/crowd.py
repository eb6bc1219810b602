"""Other callers' latency while many streams are open, or many upstream calls wait."""

import asyncio
import resource
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from aiohttp import ClientSession

from benchmarks import client
from benchmarks.load import BenchmarkError, Target, measure, summarize
from benchmarks.population import add_agents
from benchmarks.stage import LOCAL, Effort, Stage, ask_database, with_key

_CONNECTIONS = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
    "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
)
_HELD = f"{_CONNECTIONS} AND xact_start < now() - interval '1 second'"


def crowd(stage: Stage, effort: Effort) -> list[dict]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # for the clients and the upstream
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gateway = stage.gateway(LOCAL + stage.proxied)
    size, key = effort.of(1000), gateway.agent("bench").key
    agents = add_agents(gateway, size, ["proxied"])
    server = stage.run(stage.serving(gateway))
    other = with_key(server, "bench", key)
    members = [with_key(server, *agent) for agent in agents]

    def observe() -> dict:
        bursts = [measure(other, connections=10, seconds=effort.seconds) for _ in range(3)]
        return summarize(bursts) | {
            "database_connections": ask_database(gateway, _CONNECTIONS),
            "held_connections": ask_database(gateway, _HELD),
        }

    async def in_turn() -> list[dict]:
        rows = []
        async with client.open_session() as session:
            for title, situation in {
                "nothing": nullcontext(),
                f"{size:,} open streams": open_streams(session, members),
                f"{size:,} slow upstream calls": held_calls(session, members, stage.upstream),
            }.items():
                async with situation:
                    rows.append({"beside": title} | await asyncio.to_thread(observe))
        return rows

    return asyncio.run(in_turn())


@asynccontextmanager
async def open_streams(session: ClientSession, members: list[Target]) -> AsyncIterator[None]:
    wanted = {"notifications": {"toolsListChanged": True}}
    streams = []
    try:
        for member in members:
            streams.append(await client.post(session, member, "subscriptions/listen", wanted))
            if b"acknowledged" not in await streams[-1].content.readuntil(b"\n\n"):
                raise BenchmarkError("A stream was not acknowledged")
        yield
        if ended := sum(stream.closed for stream in streams):
            raise BenchmarkError(f"{ended} streams ended early")
    finally:
        for stream in streams:
            stream.close()


@asynccontextmanager
async def held_calls(
    session: ClientSession, members: list[Target], upstream: Target
) -> AsyncIterator[None]:
    async with asyncio.TaskGroup() as calls:
        for number, member in enumerate(members):
            calls.create_task(client.echo(session, member, f"hello {number}", "hold"))
        while int(await client.call(session, upstream, "held")) < len(members):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        yield
        await client.call(session, upstream, "release")
