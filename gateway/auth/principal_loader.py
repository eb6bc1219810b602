"""Loading principals from the database in batches."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Row, Select, bindparam, null, select

from gateway import background
from gateway.core.grant import Effect, Grant, Grants, Limit
from gateway.core.patterns import parse_pattern
from gateway.core.principal import Principal
from gateway.limits.store import read_limits
from gateway.storage import Database
from gateway.storage.lease import Lease
from gateway.storage.tables import agents, grants, keys, limits

_MAX_BATCH_SIZE = 500
_MAX_BATCH_DELAY_SECONDS = 0.02  # how long a query may wait for the previous one

Principals = dict[str, Principal]
_Query = Select[*tuple[Any, ...]]


def _query(lookup_key: Any, *key: Any) -> _Query:
    """Build a query that gives one row for each grant of each requested principal."""
    first_limit = select(limits.c.id).where(limits.c.agent == agents.c.name).limit(1)
    grant = grants.c.pattern, grants.c.effect, grants.c.condition
    return (
        select(lookup_key.label("lookup_key"), agents.c.name, agents.c.disabled_at, *key)
        .add_columns(first_limit.scalar_subquery().label("first_limit"), *grant)
        .select_from(agents.outerjoin(grants))
        .where(lookup_key.in_(bindparam("lookup_keys", expanding=True)))
        .order_by(grants.c.id)
    )


BY_DIGEST = _query(keys.c.digest, keys.c.id, keys.c.expires_at, keys.c.revoked_at).join(
    keys, keys.c.agent == agents.c.name
)
BY_NAME = _query(agents.c.name, null(), null(), null())


class PrincipalLoader:
    """Loads principals by key digest or by name. Concurrent lookups share one query."""

    def __init__(
        self,
        database: Database,
        lease: Lease,
        query: _Query,
        on_loaded: Callable[[Principals], None],
    ) -> None:
        self._database = database
        self._lease = lease
        self._query = query
        self._on_loaded = on_loaded
        self._loading: dict[tuple[str, int], asyncio.Task[Principals]] = {}
        self._batch: list[tuple[str, int]] = []  # for the latest task, until its query begins
        self._latest: asyncio.Task[Principals] | None = None

    def load(self, lookup_key: str) -> asyncio.Task[Principals]:
        # Callers share a load only within one version: an older one may predate a revocation.
        request = lookup_key, self._lease.version
        if request not in self._loading:
            if self._latest is None or not 0 < len(self._batch) < _MAX_BATCH_SIZE:
                self._batch = []
                reading = self._read_after(self._latest, self._batch)
                self._latest = background.share(reading, "principal load")
            self._batch.append(request)
            self._loading[request] = self._latest
        return self._loading[request]

    async def _read_after(
        self, previous: asyncio.Task[Principals] | None, batch: list[tuple[str, int]]
    ) -> Principals:
        try:
            try:
                if previous is not None and not previous.done():
                    await asyncio.wait([previous], timeout=_MAX_BATCH_DELAY_SECONDS)
            finally:
                if self._batch is batch:
                    self._batch = []
            found = await self._read([lookup_key for lookup_key, _ in batch], self._lease.version)
            self._on_loaded(found)
            return found
        finally:
            for request in batch:
                del self._loading[request]

    async def _read(self, lookup_keys: list[str], version: int) -> Principals:
        rows_by_key = defaultdict(list)
        found = {}
        async with self._database.priority_engine.connect() as connection:
            for row in await connection.execute(self._query, {"lookup_keys": lookup_keys}):
                rows_by_key[row.lookup_key].append(row)
            for lookup_key, rows in rows_by_key.items():
                has_limits = rows[0].first_limit is not None
                agent_limits = await read_limits(connection, rows[0].name) if has_limits else ()
                found[lookup_key] = _principal(rows, version, agent_limits)
        return found


def _principal(
    rows: Sequence[Row[*tuple[Any, ...]]], version: int, agent_limits: tuple[Limit, ...]
) -> Principal:
    _, agent, disabled_at, key_id, expires_at, revoked_at, *_ = rows[0]
    rejection = None
    if revoked_at:
        rejection = "The agent key was revoked."
    elif disabled_at:
        rejection = "The agent is disabled."
    granted = _grants(tuple(row[-3:] for row in rows if row[-3] is not None))
    expiry = expires_at and expires_at.timestamp()
    return Principal(agent, key_id, granted, expiry, rejection, version, agent_limits)


@lru_cache(maxsize=1024)
def _grants(stored: tuple[tuple[str, Effect, str | None], ...]) -> Grants:
    """Parse stored grants. The cache lets agents with equal grants share one object."""
    return Grants(Grant(parse_pattern(pattern), effect, rule) for pattern, effect, rule in stored)
