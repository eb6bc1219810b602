"""Whether an agent exists or was deleted, for the stores that refer to one."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.errors import NotFound, did_you_mean
from gateway.storage.portable import storable
from gateway.storage.tables import agents, deleted_agents

RUNNABLE_PREFIX = "run:"  # of the agent that a runnable agent calls tools as


def is_federated(name: str) -> bool:
    """Whether an agent is a person or a workload. No name that an operator chooses has a colon."""
    return ":" in name and not name.startswith(RUNNABLE_PREFIX)


async def require_agent(connection: AsyncConnection, name: str) -> None:
    name = storable(name)
    if await connection.scalar(select(agents.c.name).where(agents.c.name == name)) is None:
        known = await connection.scalars(select(agents.c.name).limit(1000))
        hint = did_you_mean(name, known)
        if deleted_at := await last_deletion(connection, name):
            hint = f" It was deleted at {deleted_at:%Y-%m-%d %H:%M} UTC."
        if name.startswith(RUNNABLE_PREFIX):
            hint += " A runnable agent's is made at its first run, which may be a dry run."
        elif is_federated(name):
            hint += " A person's or a workload's is made when it first gets in."
        raise NotFound(f"There is no agent named {name!r}.{hint}")


async def generations(connection: AsyncConnection, names: Collection[str]) -> dict[str, int]:
    """Return how many agents of each name have been deleted. Names with none are left out."""
    query = select(deleted_agents).where(deleted_agents.c.name.in_(names))
    return {row.name: row.deletions for row in await connection.execute(query)}


async def last_deletion(connection: AsyncConnection, name: str) -> datetime | None:
    """Return the time before which logged calls under this name are a deleted agent's."""
    query = select(deleted_agents.c.deleted_at).where(deleted_agents.c.name == storable(name))
    deleted_at: datetime | None = await connection.scalar(query)
    return deleted_at
