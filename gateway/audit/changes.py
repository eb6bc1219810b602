"""The change log: who changed an agent, a key, a grant or other stored state, and when."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway import jsontext
from gateway.clock import utc_now
from gateway.storage import Database
from gateway.storage.portable import storable
from gateway.storage.tables import changes


@dataclass(frozen=True, slots=True)
class Change:
    """One entry in the change log."""

    id: int
    time: datetime
    actor: str
    action: str
    agent: str | None
    detail: jsontext.JsonObject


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
