"""The store of roles and their members. Writers need a connection from `access_transaction`."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, delete, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.audit.changes import record_changes
from gateway.clock import utc_now
from gateway.storage.subjects import ROLE_PREFIX
from gateway.storage.tables import role_limit_counts, role_limits, role_members, roles

Membership = tuple[str, str]  # a role and an agent


async def role_names(connection: AsyncConnection) -> list[str]:
    return sorted(await connection.scalars(select(roles.c.name)))


async def insert_roles(connection: AsyncConnection, names: Sequence[str], actor: str) -> None:
    """Create roles that do not exist, under names that have passed `check_name`."""
    if names:
        now = utc_now()
        await connection.execute(insert(roles), [{"name": n, "created_at": now} for n in names])
        entries = [("role.create", ROLE_PREFIX + name) for name in names]
        await record_changes(connection, actor, [(*entry, {}) for entry in entries])


async def delete_roles(connection: AsyncConnection, names: Sequence[str], actor: str) -> None:
    """Delete roles with their grants and limits. Each member's loss is recorded too."""
    if names:
        members = await members_by_role(connection, names)
        await delete_members(connection, [(r, a) for r in members for a in members[r]], actor)
        limit_ids = select(role_limits.c.id).where(role_limits.c.role.in_(names))
        await connection.execute(
            delete(role_limit_counts).where(role_limit_counts.c.limit_id.in_(limit_ids))
        )
        await connection.execute(delete(roles).where(roles.c.name.in_(names)))
        entries = [("role.delete", ROLE_PREFIX + name) for name in names]
        await record_changes(connection, actor, [(*entry, {}) for entry in entries])


async def insert_members(
    connection: AsyncConnection, memberships: Sequence[Membership], actor: str
) -> None:
    """Assign roles to agents that do not have them yet."""
    if memberships:
        rows = [{"role": role, "agent": agent} for role, agent in memberships]
        await connection.execute(insert(role_members), rows)
        await _record(connection, actor, "role.assign", memberships)


async def delete_members(
    connection: AsyncConnection, memberships: Sequence[Membership], actor: str
) -> None:
    """Take roles from agents that have them. What their limits have counted is kept."""
    if memberships:
        query = delete(role_members).filter_by(role=bindparam("r"), agent=bindparam("a"))
        await connection.execute(query, [{"r": role, "a": agent} for role, agent in memberships])
        await _record(connection, actor, "role.unassign", memberships)


async def members_by_role(
    connection: AsyncConnection, names: Collection[str] | None = None
) -> defaultdict[str, list[str]]:
    """Return the sorted members of these roles, or of all."""
    query = select(role_members.c.role, role_members.c.agent)
    if names is not None:
        query = query.where(role_members.c.role.in_(names))
    members = defaultdict(list)
    for role, agent in sorted(await connection.execute(query)):
        members[role].append(agent)
    return members


async def roles_by_agent(
    connection: AsyncConnection, names: Collection[str] | None = None
) -> defaultdict[str, list[str]]:
    """Return the sorted roles of these agents, or of all."""
    query = select(role_members.c.agent, role_members.c.role)
    if names is not None:
        query = query.where(role_members.c.agent.in_(names))
    assigned = defaultdict(list)
    for agent, role in sorted(await connection.execute(query)):
        assigned[agent].append(role)
    return assigned


async def _record(
    connection: AsyncConnection, actor: str, action: str, memberships: Sequence[Membership]
) -> None:
    entries = [(action, agent, {"role": role}) for role, agent in memberships]
    await record_changes(connection, actor, entries)
