"""Reading the principal of a person or a workload."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.auth.federation.identities import read_identities
from gateway.auth.policy_reader import read_policies
from gateway.core.principal import Identity, Principal
from gateway.storage import Database
from gateway.storage.tables import agents, deleted_agents, identities


async def read_principal(
    connection: AsyncConnection,
    which: ColumnElement[bool],
    identity: Identity,
    matched_roles: Collection[str],
    version: int,
) -> Principal | None:
    """`which` selects the identity's row. Its matched roles apply beside the assigned ones."""
    query = select(agents, deleted_agents.c.deletions).select_from(agents).join(identities)
    query = query.outerjoin(deleted_agents, deleted_agents.c.name == agents.c.name)
    agent = (await connection.execute(query.where(which))).first()
    if agent is None:
        return None
    policy = (await read_policies(connection, [agent.name], matched_roles))[agent.name]
    return Principal(
        agent.name,
        grants=policy.grants,
        rejection="The agent is disabled." if agent.disabled_at else None,
        version=version,
        limits=policy.limits,
        roles=policy.roles,
        identity=identity,
        default_refusals="result",
        generation=agent.deletions or 0,
    )


async def read_last_seen(database: Database, name: str, version: int) -> Principal | None:
    """Return the principal with the claims and roles last seen, for an operator to act as."""
    async with database.priority_engine.connect() as connection:
        seen = (await read_identities(connection, [name])).get(name)
        if seen is None:
            return None
        which = identities.c.agent == name
        return await read_principal(connection, which, seen.as_identity(), seen.roles, version)
