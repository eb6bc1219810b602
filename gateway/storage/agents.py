"""The check that an agent exists, shared by the stores that refer to one."""

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.errors import NotFound, did_you_mean
from gateway.storage.portable import storable
from gateway.storage.tables import agents

RUNNABLE_PREFIX = "run:"  # of the agent that a runnable agent calls tools as


def is_federated(name: str) -> bool:
    """Whether an agent is a person or a workload. No name that an operator chooses has a colon."""
    return ":" in name and not name.startswith(RUNNABLE_PREFIX)


async def require_agent(connection: AsyncConnection, name: str) -> None:
    name = storable(name)
    if await connection.scalar(select(agents.c.name).where(agents.c.name == name)) is None:
        known = await connection.scalars(select(agents.c.name).limit(1000))
        hint = did_you_mean(name, known)
        if name.startswith(RUNNABLE_PREFIX):
            hint += " A runnable agent's is made at its first run, which may be a dry run."
        elif is_federated(name):
            hint += " A person's or a workload's is made when it first gets in."
        raise NotFound(f"There is no agent named {name!r}.{hint}")
