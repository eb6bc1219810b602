"""Subjects, which hold grants and limits: an agent by its name, or a role as `role:NAME`."""

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.errors import NotFound, did_you_mean
from gateway.storage.agents import require_agent
from gateway.storage.portable import storable
from gateway.storage.tables import roles

ROLE_PREFIX = "role:"


def role_of(subject: str) -> str | None:
    """Return the role that a subject names, or None for an agent."""
    return subject.removeprefix(ROLE_PREFIX) if subject.startswith(ROLE_PREFIX) else None


async def require_role(connection: AsyncConnection, name: str) -> None:
    name = storable(name)
    if await connection.scalar(select(roles.c.name).where(roles.c.name == name)) is None:
        known = await connection.scalars(select(roles.c.name).limit(1000))
        hint = did_you_mean(name.removeprefix(ROLE_PREFIX), known) or " See: gateway role list"
        raise NotFound(f"There is no role named {name[:80]!r}.{hint}")


async def require_subject(connection: AsyncConnection, subject: str) -> None:
    role = role_of(subject)
    await (require_agent(connection, subject) if role is None else require_role(connection, role))
