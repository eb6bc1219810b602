"""Reading identities from the database. Those that are wanted at one time share one query."""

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

_MAX_AT_ONCE = 500
_GATHERING_SECONDS = 0.02  # the longest that a query waits for the one before it

Found = dict[str, Principal]
_Query = Select[*tuple[Any, ...]]


def _query(entry: Any, *key: Any) -> _Query:
    """A row for each grant of each entry that is wanted."""
    first_limit = select(limits.c.id).where(limits.c.agent == agents.c.name).limit(1)
    grant = grants.c.pattern, grants.c.effect, grants.c.condition
    return (
        select(entry.label("entry"), agents.c.name, agents.c.disabled_at, *key)
        .add_columns(first_limit.scalar_subquery().label("first_limit"), *grant)
        .select_from(agents.outerjoin(grants))
        .where(entry.in_(bindparam("wanted", expanding=True)))
        .order_by(grants.c.id)
    )


BY_DIGEST = _query(keys.c.digest, keys.c.id, keys.c.expires_at, keys.c.revoked_at).join(
    keys, keys.c.agent == agents.c.name
)
BY_NAME = _query(agents.c.name, null(), null(), null())


class PrincipalLoader:
    def __init__(
        self, database: Database, lease: Lease, query: _Query, keep: Callable[[Found], None]
    ) -> None:
        self._database = database
        self._lease = lease
        self._query = query
        self._keep = keep
        self._loading: dict[tuple[str, int], asyncio.Task[Found]] = {}
        self._gathering: list[tuple[str, int]] = []  # for the latest task, until its query begins
        self._latest: asyncio.Task[Found] | None = None

    def load(self, entry: str) -> asyncio.Task[Found]:
        # Callers share a load only within one version: an older one may predate a revocation.
        slot = entry, self._lease.version
        if slot not in self._loading:
            if self._latest is None or not 0 < len(self._gathering) < _MAX_AT_ONCE:
                self._gathering = []
                reading = self._read_after(self._latest, self._gathering)
                self._latest = background.share(reading, "key load")
            self._gathering.append(slot)
            self._loading[slot] = self._latest
        return self._loading[slot]

    async def _read_after(
        self, before: asyncio.Task[Found] | None, slots: list[tuple[str, int]]
    ) -> Found:
        try:
            try:
                if before is not None and not before.done():
                    await asyncio.wait([before], timeout=_GATHERING_SECONDS)
            finally:
                if self._gathering is slots:
                    self._gathering = []
            found = await self._read([entry for entry, _ in slots], self._lease.version)
            self._keep(found)
            return found
        finally:
            for slot in slots:
                del self._loading[slot]

    async def _read(self, wanted: list[str], version: int) -> Found:
        by_entry = defaultdict(list)
        found = {}
        async with self._database.engine.connect() as connection:
            for row in await connection.execute(self._query, {"wanted": wanted}):
                by_entry[row.entry].append(row)
            for entry, rows in by_entry.items():
                has_limits = rows[0].first_limit is not None
                limited = await read_limits(connection, rows[0].name) if has_limits else ()
                found[entry] = _principal(rows, version, limited)
        return found


def _principal(
    rows: Sequence[Row[*tuple[Any, ...]]], version: int, limited: tuple[Limit, ...]
) -> Principal:
    _, agent, disabled_at, key_id, expires_at, revoked_at, *_ = rows[0]
    rejection = None
    if revoked_at:
        rejection = "The agent key was revoked."
    elif disabled_at:
        rejection = "The agent is disabled."
    granted = _grants(tuple(row[-3:] for row in rows if row[-3] is not None))
    expiry = expires_at and expires_at.timestamp()
    return Principal(agent, key_id, granted, expiry, rejection, version, limited)


@lru_cache(maxsize=1024)
def _grants(stored: tuple[tuple[str, Effect, str | None], ...]) -> Grants:
    """Agents with the same grants share them in memory."""
    return Grants(Grant(parse_pattern(pattern), effect, rule) for pattern, effect, rule in stored)
