"""Reading the whole stored policy, and writing changes to it, in a few statements each."""

from sqlalchemy import bindparam, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.admin.policy_file.changes import Changes
from gateway.admin.policy_file.model import Entries, Entry, LimitKey
from gateway.audit.changes import record_changes
from gateway.clock import utc_now
from gateway.core.grant import Grant
from gateway.core.patterns import parse_pattern
from gateway.limits.store import all_limits, delete_limits, upsert_limits
from gateway.policy import roles
from gateway.policy.store import all_grants, delete_grants, insert_grants
from gateway.storage import Database
from gateway.storage.portable import begin_snapshot
from gateway.storage.subjects import ROLE_PREFIX
from gateway.storage.tables import agents


async def read_snapshot(database: Database) -> Entries:
    """Return the policy as it was at one moment."""
    async with database.engine.connect() as connection:
        await begin_snapshot(connection)
        return await read_entries(connection)


async def read_entries(connection: AsyncConnection) -> Entries:
    entries = {ROLE_PREFIX + name: Entry() for name in await roles.role_names(connection)}
    assigned = await roles.roles_by_agent(connection)
    for row in await connection.execute(select(agents)):
        entries[row.name] = Entry(
            roles=set(assigned[row.name]),
            description=row.description or None,
            owner=row.owner or None,
            disabled=row.disabled_at is not None,
        )
    for one in await all_grants(connection):
        grant = Grant(parse_pattern(one.pattern), one.effect, one.condition)
        entries[one.agent].grants.append(grant)
    for limit in await all_limits(connection):
        entries[limit.subject].limits[LimitKey(limit.pattern, limit.period)] = limit.calls
    return entries


async def write_changes(connection: AsyncConnection, changes: Changes, actor: str) -> None:
    """Make and record each change. The connection comes from `access_transaction`."""
    await roles.insert_roles(connection, changes.new_roles, actor)
    await _write_agents(connection, changes, actor)
    await roles.delete_members(connection, changes.old_members, actor)
    await roles.insert_members(connection, changes.new_members, actor)
    await delete_grants(connection, changes.old_grants, actor)
    await insert_grants(connection, changes.new_grants, actor)
    await delete_limits(connection, changes.old_limits, actor)
    await upsert_limits(connection, changes.new_limits, actor)
    await roles.delete_roles(connection, changes.old_roles, actor)


async def _write_agents(connection: AsyncConnection, changes: Changes, actor: str) -> None:
    now = utc_now()
    if changes.new_agents:
        rows = [{"name": name, "created_at": now} for name in changes.new_agents]
        await connection.execute(insert(agents), rows)
        await record_changes(
            connection, actor, [("agent.create", n, {}) for n in changes.new_agents]
        )
    described = {
        name: one for name, one in changes.new_agents.items() if one.description or one.owner
    }
    details = {
        name: {"description": entry.description, "owner": entry.owner}
        for name, entry in (described | changes.described).items()
    }
    one_agent = update(agents).where(agents.c.name == bindparam("agent"))
    if details:
        await connection.execute(one_agent, [{"agent": n, **one} for n, one in details.items()])
        await record_changes(connection, actor, [("agent.update", *one) for one in details.items()])
    for action, names, since in (
        ("agent.enable", changes.enabled, None),
        ("agent.disable", changes.disabled, now),
    ):
        if names:
            await connection.execute(one_agent, [{"agent": n, "disabled_at": since} for n in names])
            await record_changes(connection, actor, [(action, name, {}) for name in names])
