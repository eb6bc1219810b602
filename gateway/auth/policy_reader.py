"""Reading everything that applies to some agents, their roles included, in one statement.

One statement sees one moment, so a change that moves a deny between layers is never half seen.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from sqlalchemy import (
    BigInteger,
    Select,
    Table,
    Text,
    bindparam,
    cast,
    literal_column,
    null,
    select,
    union_all,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.core.grant import Effect, Grant, Grants, Limit, Policy
from gateway.core.patterns import parse_pattern
from gateway.storage.tables import grants, limits, role_grants, role_limits, role_members

GrantRow = tuple[str, Effect, str | None, str | None]  # pattern, effect, rule and role

_AGENTS = bindparam("agents", expanding=True, type_=Text)
_ROLES = bindparam("roles", expanding=True, type_=Text)
_FIELDS = {"id": BigInteger, "calls": BigInteger} | dict.fromkeys(
    ("agent", "role", "pattern", "effect", "condition", "period"), Text
)


def _rows(kind: str, table: Table) -> Select[*tuple[Any, ...]]:
    columns = [table.c.get(n, cast(null(), type_)).label(n) for n, type_ in _FIELDS.items()]
    query = select(literal_column(f"'{kind}'").label("kind"), *columns)
    if "agent" in table.c:
        return query.where(table.c.agent.in_(_AGENTS))
    assigned = select(role_members.c.role).where(role_members.c.agent.in_(_AGENTS))
    return query.where(table.c.role.in_(assigned) | table.c.role.in_(_ROLES))


_QUERY = union_all(
    _rows("grant", grants),
    _rows("grant", role_grants),
    _rows("limit", limits),
    _rows("limit", role_limits),
    _rows("member", role_members),
).order_by("id")


async def read_policies(
    connection: AsyncConnection, agents: Collection[str], extra_roles: Collection[str] = ()
) -> dict[str, Policy]:
    """Return each agent's policy. `extra_roles` apply to each of them as if they were assigned."""
    # Both are keyed by an agent and a role, of which one is None.
    granted: dict[tuple[str | None, str | None], list[GrantRow]] = defaultdict(list)
    limited: dict[tuple[str | None, str | None], list[Limit]] = defaultdict(list)
    assigned = defaultdict(set)
    wanted = {"agents": list(agents), "roles": list(extra_roles)}
    for row in await connection.execute(_QUERY, wanted):
        if row.kind == "grant":
            granted[row.agent, row.role].append((row.pattern, row.effect, row.condition, row.role))
        elif row.kind == "limit":
            limit_id = row.id if row.role is None else -row.id
            limit = Limit(limit_id, parse_pattern(row.pattern), row.calls, row.period, row.role)
            limited[row.agent, row.role].append(limit)
        else:
            assigned[row.agent].add(row.role)
    policies = {}
    for agent in agents:
        roles = tuple(sorted(assigned[agent].union(extra_roles)))
        layers = [(agent, None), *((None, role) for role in roles)]
        policies[agent] = Policy(
            parse_grants(tuple(row for layer in layers for row in granted[layer])),
            tuple(limit for layer in layers for limit in limited[layer]),
            roles,
        )
    return policies


@lru_cache(maxsize=1024)
def parse_grants(rows: tuple[GrantRow, ...]) -> Grants:
    """Parse stored grants. The cache lets agents with equal grants share one object."""
    return Grants(map(_parse_grant, rows))


@lru_cache(maxsize=4096)
def _parse_grant(row: GrantRow) -> Grant:
    pattern, effect, rule, role = row
    return Grant(parse_pattern(pattern), effect, rule, role)
