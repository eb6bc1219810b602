"""Loading principals from the database in batches."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Row, Select, bindparam, func, null, select

from gateway.auth.batch_loader import BatchLoader
from gateway.auth.policy_reader import parse_grants, read_policies
from gateway.core.grant import Policy
from gateway.core.principal import Principal
from gateway.storage import Database
from gateway.storage.lease import Lease
from gateway.storage.tables import agents, deleted_agents, grants, keys, limits, role_members

Principals = dict[str, Principal]
_Query = Select[*tuple[Any, ...]]


def _query(lookup_key: Any, *key: Any) -> _Query:
    """Build a query that gives one row for each grant of each requested principal."""
    # Scalar subqueries, since PostgreSQL may answer an EXISTS by hashing the whole table.
    first_limit, first_role = (
        select(table.c.agent).where(table.c.agent == agents.c.name).limit(1).scalar_subquery()
        for table in (limits, role_members)
    )
    is_namesake = deleted_agents.c.name == agents.c.name
    grant = grants.c.pattern, grants.c.effect, grants.c.condition
    return (
        select(lookup_key.label("lookup_key"), agents.c.name, agents.c.disabled_at, *key)
        .add_columns(func.coalesce(first_limit, first_role).label("has_more"), *grant)
        .add_columns(deleted_agents.c.deletions)
        .select_from(agents.outerjoin(grants).outerjoin(deleted_agents, is_namesake))
        .where(lookup_key.in_(bindparam("lookup_keys", expanding=True)))
        .order_by(grants.c.id)
    )


BY_DIGEST = _query(keys.c.digest, keys.c.id, keys.c.expires_at, keys.c.revoked_at).join(
    keys, keys.c.agent == agents.c.name
)
BY_NAME = _query(agents.c.name, null(), null(), null())


class PrincipalLoader(BatchLoader[Principal]):
    """Loads principals by key digest or by name. Concurrent lookups share their queries.

    That is one query, and a second if any of the agents has roles or limits.
    """

    def __init__(
        self,
        database: Database,
        lease: Lease,
        query: _Query,
        on_loaded: Callable[[Principals], None],
    ) -> None:
        super().__init__(lease, on_loaded)
        self._database = database
        self._query = query

    async def _read(self, lookup_keys: list[str], version: int) -> Principals:
        rows_by_key = defaultdict(list)
        async with self._database.priority_engine.connect() as connection:
            for row in await connection.execute(self._query, {"lookup_keys": lookup_keys}):
                rows_by_key[row.lookup_key].append(row)
            names = {rows[0].name for rows in rows_by_key.values() if rows[0].has_more}
            policies = await read_policies(connection, names) if names else {}
        return {
            lookup_key: _principal(rows, version, policies.get(rows[0].name))
            for lookup_key, rows in rows_by_key.items()
        }


def _principal(
    rows: Sequence[Row[*tuple[Any, ...]]], version: int, policy: Policy | None
) -> Principal:
    _, agent, disabled_at, key_id, expires_at, revoked_at, *_ = rows[0]
    rejection = None
    if revoked_at:
        rejection = "The agent key was revoked."
    elif disabled_at:
        rejection = "The agent is disabled."
    if policy is None:
        own = tuple((r.pattern, r.effect, r.condition, None) for r in rows if r.pattern is not None)
        policy = Policy(parse_grants(own))
    expiry = expires_at and expires_at.timestamp()
    return Principal(
        agent,
        key_id,
        policy.grants,
        expiry,
        rejection,
        version,
        policy.limits,
        policy.roles,
        generation=rows[0].deletions or 0,
    )
