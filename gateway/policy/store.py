"""The store of grants: adding, removing and reading them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import delete, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.audit.changes import record_change
from gateway.clock import utc_now
from gateway.core.grant import Effect, Grant
from gateway.core.patterns import parse_pattern
from gateway.errors import NotFound
from gateway.policy.rules import check_rule
from gateway.storage import Database
from gateway.storage.access_version import access_transaction
from gateway.storage.agents import require_agent
from gateway.storage.portable import one_page
from gateway.storage.tables import grants


@dataclass(frozen=True, slots=True)
class StoredGrant:
    """A grant as it is stored, with its id and its agent."""

    id: int
    agent: str
    pattern: str
    effect: Effect
    created_at: datetime
    condition: str | None

    def as_grant(self) -> Grant:
        return Grant(parse_pattern(self.pattern), self.effect, self.condition)


async def add_grant(database: Database, agent: str, grant: Grant, *, actor: str) -> bool:
    """Add a grant. Return False if the agent already has an identical one."""
    if grant.condition is not None:
        check_rule(grant.condition)
    async with access_transaction(database) as connection:
        await require_agent(connection, agent)
        return await insert_grant(connection, agent, grant, actor)


async def insert_grant(connection: AsyncConnection, agent: str, grant: Grant, actor: str) -> bool:
    if grant in await read_grants(connection, agent):
        return False
    values = _columns(grant)
    await connection.execute(insert(grants).values(agent=agent, created_at=utc_now(), **values))
    await record_change(connection, actor, "grant.add", agent, **_without_nulls(values))
    return True


async def remove_grants(
    database: Database,
    agent: str,
    pattern: str,
    *,
    effect: Effect | None = None,
    condition: str | None = None,
    actor: str,
) -> list[StoredGrant]:
    """Remove the grants that `choose_grants` picks."""
    async with access_transaction(database) as connection:
        await require_agent(connection, agent)
        current = await read_grants(connection, agent)
        removed = []
        for grant in choose_grants(agent, current, pattern, effect, condition):
            values = _columns(grant)
            query = delete(grants).filter_by(agent=agent, **values).returning(grants)
            removed += [StoredGrant(*row) for row in await connection.execute(query)]
            await record_change(connection, actor, "grant.remove", agent, **_without_nulls(values))
    return removed


def choose_grants(
    agent: str, current: Sequence[Grant], pattern: str, effect: Effect | None, condition: str | None
) -> list[Grant]:
    """Return the grants that have exactly this pattern, or raise NotFound.

    An effect narrows them to one: the grant with this condition, or with none if none is given.
    """
    wanted = parse_pattern(pattern)
    chosen = [
        grant
        for grant in current
        if grant.pattern == wanted
        and effect in (None, grant.effect)
        and (condition == grant.condition or (effect is None and condition is None))
    ]
    if not chosen:
        listed = ", ".join(map(str, current)) or "none"
        raise NotFound(f"{agent} has no such grant for {pattern!r}. Its grants: {listed}.")
    return chosen


async def list_grants(
    database: Database,
    agent: str | None = None,
    *,
    after: int | None = None,
    limit: int | None = None,
) -> list[StoredGrant]:
    query = select(grants).order_by(grants.c.agent, grants.c.id)
    query = one_page(query, grants.c.id, after, limit)
    async with database.engine.connect() as connection:
        if agent is not None:
            await require_agent(connection, agent)
            query = query.where(grants.c.agent == agent)
        return [StoredGrant(*row) for row in await connection.execute(query)]


async def grants_by_agent(database: Database, names: Sequence[str]) -> dict[str, list[Grant]]:
    current: dict[str, list[Grant]] = {name: [] for name in names}
    query = select(grants).where(grants.c.agent.in_(names)).order_by(grants.c.id)
    async with database.engine.connect() as connection:
        for row in await connection.execute(query):
            current[row.agent].append(StoredGrant(*row).as_grant())
    return current


async def read_grants(connection: AsyncConnection, agent: str) -> tuple[Grant, ...]:
    query = select(grants).where(grants.c.agent == agent).order_by(grants.c.id)
    rows = await connection.execute(query)
    return tuple(StoredGrant(*row).as_grant() for row in rows)


def _columns(grant: Grant) -> dict[str, str | None]:
    return {"pattern": str(grant.pattern), "effect": grant.effect, "condition": grant.condition}


def _without_nulls(columns: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in columns.items() if value is not None}
