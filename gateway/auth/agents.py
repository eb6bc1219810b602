"""Creating, listing, describing, enabling and disabling agents."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row, delete, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.audit.changes import record_change
from gateway.auth.federation.identities import StoredIdentity, identity_of
from gateway.auth.keys import IssuedKey, StoredKey, insert_key, list_keys
from gateway.clock import utc_now
from gateway.core.grant import Grant
from gateway.core.patterns import parse_pattern
from gateway.errors import Conflict, OperatorError
from gateway.limits.store import StoredLimit, inherited_limits
from gateway.logs import CREDENTIAL
from gateway.policy.roles import insert_members, role_names, roles_by_agent
from gateway.policy.store import StoredGrant, insert_grant, list_grants
from gateway.storage import Database
from gateway.storage.access_version import access_transaction
from gateway.storage.agents import require_agent
from gateway.storage.portable import storable
from gateway.storage.subjects import ROLE_PREFIX, require_role
from gateway.storage.tables import agents, oauth_authorizations, person_sessions

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")
_MAX_LENGTHS = {"description": 1000, "owner": 200}


@dataclass(frozen=True, slots=True)
class StoredAgent:
    """An agent as it is stored."""

    agent: str
    enabled: bool
    created_at: datetime
    description: str | None
    owner: str | None  # who answers for it, as free text


@dataclass(frozen=True, slots=True)
class AgentDetails(StoredAgent):
    """An agent with its keys, its own grants, and what its roles give it."""

    keys: list[StoredKey]
    grants: list[StoredGrant]
    identity: StoredIdentity | None  # for a person or a workload
    roles: list[str]
    role_grants: list[StoredGrant]
    role_limits: list[StoredLimit]  # each with this agent's usage


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise OperatorError(
            f"{name[:80]!r} cannot be a name. Use up to 64 letters, digits and _ . @ -, "
            "starting with a letter or a digit."
        )


def check_profile_field(field: str, text: str) -> str:
    """Return a description or an owner, or raise if it cannot be stored."""
    if len(text) > _MAX_LENGTHS[field]:
        raise OperatorError(f"An agent's {field} may have {_MAX_LENGTHS[field]} characters.")
    if CREDENTIAL.search(text):
        raise OperatorError(f"An agent's {field} must not contain a key or a token.")
    return text


def checked_profile(description: str | None, owner: str | None) -> dict[str, str | None]:
    """Return the columns to store. None leaves a column out, and an empty text clears it."""
    return {
        field: storable(check_profile_field(field, text.strip())) or None
        for field, text in {"description": description, "owner": owner}.items()
        if text is not None
    }


async def create_agent(
    database: Database,
    name: str,
    patterns: Iterable[str] = (),
    *,
    roles: Iterable[str] = (),
    description: str | None = None,
    owner: str | None = None,
    actor: str,
) -> IssuedKey:
    """Create an agent with its first key, and an allow grant for each pattern."""
    check_name(name)
    profile = {k: text for k, text in checked_profile(description, owner).items() if text}
    allowed = [Grant(parse_pattern(pattern)) for pattern in patterns]
    async with access_transaction(database, wait=False) as connection:
        if await connection.scalar(select(agents.c.name).where(agents.c.name == name)):
            raise Conflict(
                f"The agent {name} already exists. For another key, run: gateway key create {name}"
            )
        await connection.execute(insert(agents).values(name=name, created_at=utc_now(), **profile))
        await record_change(connection, actor, "agent.create", name, **profile)
        for grant in allowed:
            await insert_grant(connection, name, grant, actor)
        assigned = sorted(set(roles))
        for role in assigned:
            await require_role(connection, role)
        await insert_members(connection, [(role, name) for role in assigned], actor)
        return await insert_key(connection, name, None, actor)


async def update_agent(
    database: Database,
    name: str,
    *,
    description: str | None = None,
    owner: str | None = None,
    actor: str,
) -> StoredAgent:
    """Change an agent's description or owner. An empty text clears it."""
    if not (profile := checked_profile(description, owner)):
        raise OperatorError("There is nothing to change. Give a description or an owner.")
    async with database.engine.begin() as connection:
        own = agents.c.name == storable(name)
        for field, text in profile.items():
            changing = update(agents).where(own, agents.c[field].is_distinct_from(text))
            if (await connection.execute(changing.values({field: text}))).rowcount:
                await record_change(connection, actor, "agent.update", name, **{field: text or ""})
        await require_agent(connection, name)
        return StoredAgent(*_fields((await connection.execute(select(agents).where(own))).one()))


async def set_enabled(database: Database, name: str, enabled: bool, *, actor: str) -> None:
    async with access_transaction(database) as connection:
        await require_agent(connection, name)
        disabled_at = None if enabled else utc_now()
        await connection.execute(
            update(agents).where(agents.c.name == name).values(disabled_at=disabled_at)
        )
        if not enabled:
            await _end_sign_ins(connection, name)
        await record_change(connection, actor, "agent.enable" if enabled else "agent.disable", name)


async def _end_sign_ins(connection: AsyncConnection, name: str) -> None:
    """End a person's sessions and tokens for good: once enabled, they must sign in again."""
    await connection.execute(delete(person_sessions).filter_by(agent=name))
    live = update(oauth_authorizations).filter_by(agent=name, key_id=None, revoked_at=None)
    await connection.execute(live.values(revoked_at=utc_now()))


async def list_agents(
    database: Database, *, after: str | None = None, containing: str = "", limit: int | None = None
) -> list[StoredAgent]:
    query = select(agents).order_by(agents.c.name).limit(limit)
    if containing:
        query = query.where(agents.c.name.icontains(storable(containing), autoescape=True))
    if after is not None:
        query = query.where(agents.c.name > storable(after))
    async with database.engine.connect() as connection:
        rows = await connection.execute(query)
    return [StoredAgent(*_fields(row)) for row in rows]


async def show_agent(database: Database, name: str) -> AgentDetails:
    async with database.engine.connect() as connection:
        await require_agent(connection, name)
        row = (await connection.execute(select(agents).where(agents.c.name == name))).one()
        roles = (await roles_by_agent(connection, [name]))[name]
        existing = set(await role_names(connection))
    identity = await identity_of(database, name)
    held = sorted({*roles, *(identity.roles if identity else ())} & existing)
    role_grants = [one for role in held for one in await list_grants(database, ROLE_PREFIX + role)]
    role_limits = await inherited_limits(database, name)
    keys, grants = await list_keys(database, name), await list_grants(database, name)
    return AgentDetails(*_fields(row), keys, grants, identity, roles, role_grants, role_limits)


def _fields(row: Row[Any]) -> tuple[str, bool, datetime, str | None, str | None]:
    return row.name, row.disabled_at is None, row.created_at, row.description, row.owner
