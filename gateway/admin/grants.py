"""Add, remove and list grants. Where one is changed or listed, `agent` may be `role:NAME`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from gateway.admin.layer_warnings import layer_warnings
from gateway.admin.upstreams import list_tools_if_unseen
from gateway.admin.warnings import grant_warnings
from gateway.auth.policy_reader import read_policies
from gateway.catalog import Catalog
from gateway.core.grant import Effect, Grant, Grants
from gateway.core.patterns import parse_pattern
from gateway.errors import NotFound, OperatorError
from gateway.policy import store
from gateway.policy.roles import members_by_role
from gateway.policy.rules import check_rule
from gateway.policy.store import StoredGrant, list_grants, remove_grants
from gateway.storage import Database
from gateway.storage.subjects import require_subject, role_of

__all__ = [
    "GrantResult",
    "StoredGrant",
    "add_grant",
    "current_grants",
    "every_grant",
    "grants_by_agent",
    "list_grants",
    "parse_grant",
    "remove_grant_by_id",
    "remove_grants",
    "warnings_for",
]

_EFFECTS: dict[str, Effect] = {effect: effect for effect in get_args(Effect)}


@dataclass(frozen=True, slots=True)
class GrantResult:
    """The result of adding a grant."""

    added: bool  # False if the agent already had it
    warnings: list[str]


def parse_grant(pattern: str, effect: str, condition: str | None) -> Grant:
    """Build a grant from an operator's input, or raise OperatorError for its first invalid part."""
    parsed = parse_pattern(pattern)
    if effect not in _EFFECTS:
        raise OperatorError(f"A grant's effect is one of: {', '.join(_EFFECTS)}.")
    if condition is not None:
        check_rule(condition)
    return Grant(parsed, _EFFECTS[effect], condition)


async def current_grants(database: Database, agent: str) -> list[Grant]:
    return [stored.as_grant() for stored in await list_grants(database, agent)]


async def grants_by_agent(database: Database, names: Sequence[str]) -> dict[str, Grants]:
    """Return all the grants that apply to each agent, those of its roles included."""
    async with database.engine.connect() as connection:
        return {name: one.grants for name, one in (await read_policies(connection, names)).items()}


async def every_grant(database: Database) -> list[StoredGrant]:
    async with database.engine.connect() as connection:
        return await store.all_grants(connection)


async def _affected_agents(database: Database, subject: str) -> dict[str, Grants]:
    """Return an agent, or each member of `role:NAME`, with all the grants that apply to it."""
    if (role := role_of(subject)) is None:
        return await grants_by_agent(database, [subject])
    async with database.engine.connect() as connection:
        members = (await members_by_role(connection, [role]))[role]
    return await grants_by_agent(database, members)


async def warnings_for(
    catalog: Catalog, database: Database, subject: str, grant: Grant
) -> list[str]:
    """Return the warnings for a new grant, within its own layer and across the others."""
    new = store.held_by(subject, grant)
    warnings = await grant_warnings(catalog, new, await current_grants(database, subject))
    agents = await _affected_agents(database, subject)
    return warnings + layer_warnings([new], {name: [*agents[name], new] for name in agents})


async def add_grant(
    catalog: Catalog,
    database: Database,
    agent: str,
    grant: Grant,
    *,
    actor: str,
    may_connect: bool = False,
) -> GrantResult:
    """Add a grant that came from `parse_grant`.

    With `may_connect`, an upstream whose tools have never been listed is asked for them first, so
    that the grant's rule can be checked against their schemas.
    """
    async with database.engine.connect() as connection:
        await require_subject(connection, agent)
    if may_connect and grant.condition is not None:
        await list_tools_if_unseen(catalog, grant.pattern.category)
    warnings = await warnings_for(catalog, database, agent, grant)
    return GrantResult(await store.add_grant(database, agent, grant, actor=actor), warnings)


async def remove_grant_by_id(database: Database, agent: str, grant_id: str, *, actor: str) -> Grant:
    for stored in await list_grants(database, agent):
        if str(stored.id) == grant_id:
            await remove_grants(
                database,
                agent,
                stored.pattern,
                effect=stored.effect,
                condition=stored.condition,
                actor=actor,
            )
            return stored.as_grant()
    raise NotFound("That grant has been removed already.")
