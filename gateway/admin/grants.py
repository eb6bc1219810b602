"""Add, remove and list grants."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from gateway.admin.upstreams import list_tools_if_unseen
from gateway.admin.warnings import grant_warnings
from gateway.auth.policy_reader import read_policies
from gateway.catalog import Catalog
from gateway.core.grant import Effect, Grant, Grants
from gateway.core.patterns import parse_pattern
from gateway.errors import NotFound, OperatorError
from gateway.policy import store
from gateway.policy.rules import check_rule
from gateway.policy.store import StoredGrant, list_grants, remove_grants
from gateway.storage import Database

__all__ = [
    "GrantResult",
    "StoredGrant",
    "add_grant",
    "current_grants",
    "grants_by_agent",
    "list_grants",
    "parse_grant",
    "remove_grant_by_id",
    "remove_grants",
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
    existing = await current_grants(database, agent)
    if may_connect and grant.condition is not None:
        await list_tools_if_unseen(catalog, grant.pattern.category)
    warnings = await grant_warnings(catalog, grant, existing)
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
