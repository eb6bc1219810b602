"""Every change to access goes through here: versioned, recorded, and in force when it returns."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway import jsontext
from gateway.clock import utc_now
from gateway.core.principal import RUNNABLE_PREFIX
from gateway.errors import NotFound, did_you_mean
from gateway.storage import Database
from gateway.storage.lease import LEASE_SECONDS
from gateway.storage.portable import storable
from gateway.storage.tables import access_version, agents, changes

_CLOCK_MARGIN = 1.1  # for machines whose clocks run at slightly different rates


@dataclass(frozen=True, slots=True)
class Change:
    id: int
    time: datetime
    actor: str
    action: str
    agent: str | None
    detail: jsontext.JsonObject


@asynccontextmanager
async def changing_access(
    database: Database, *, wait: bool = True
) -> AsyncIterator[AsyncConnection]:
    """A transaction that every worker obeys once it has ended.

    `wait=False` is for making something new, which no worker can have cached.
    """
    async with database.engine.begin() as connection:
        # First, so that the row's lock puts concurrent changes in a line.
        await connection.execute(
            update(access_version).values(version=access_version.c.version + 1)
        )
        yield connection
    if wait:
        await asyncio.sleep(LEASE_SECONDS * _CLOCK_MARGIN)


async def record_change(
    connection: AsyncConnection, actor: str, action: str, agent: str | None, **detail: object
) -> None:
    await connection.execute(
        insert(changes).values(
            time=utc_now(),
            actor=storable(actor),
            action=action,
            agent=agent,
            detail=jsontext.encode_text(detail),
        )
    )


async def list_changes(
    database: Database, *, agent: str | None = None, before: int | None = None, limit: int = 50
) -> list[Change]:
    query = select(changes).order_by(changes.c.id.desc()).limit(limit)
    if agent is not None:
        query = query.where(changes.c.agent == storable(agent))
    if before is not None:
        query = query.where(changes.c.id < before)
    async with database.engine.connect() as connection:
        rows = await connection.execute(query)
    return [Change(**row._asdict() | {"detail": jsontext.decode(row.detail)}) for row in rows]


async def require_agent(connection: AsyncConnection, name: str) -> None:
    name = storable(name)
    if await connection.scalar(select(agents.c.name).where(agents.c.name == name)) is None:
        known = await connection.scalars(select(agents.c.name).limit(1000))
        hint = did_you_mean(name, known)
        if name.startswith(RUNNABLE_PREFIX):
            hint += " A runnable agent's is made at its first run, which may be a dry run."
        raise NotFound(f"There is no agent named {name!r}.{hint}")
