"""Which category returned a resource link to a caller, since no list need contain the resource."""

import hashlib
from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import select

from gateway import jsontext
from gateway.clock import utc_now
from gateway.core.context import RequestContext
from gateway.storage import Database
from gateway.storage.maintenance import delete_gradually
from gateway.storage.portable import upsert
from gateway.storage.tables import links

_LIFETIME = timedelta(days=7)
_ANONYMOUS_LIFETIME = timedelta(hours=1)


class ResourceLinks:
    """The stored resource links, which every worker can read."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def record(self, context: RequestContext, category: str, uris: Collection[str]) -> None:
        expires_at = utc_now() + (_LIFETIME if context.principal.agent else _ANONYMOUS_LIFETIME)
        # Sorted, so that two results with the same links cannot deadlock.
        ids = sorted(_row_id(context, uri) for uri in uris)
        rows = [{"id": one, "category": category, "expires_at": expires_at} for one in ids]
        async with self._database.engine.begin() as connection:
            statement = upsert(connection, links).on_conflict_do_update(
                index_elements=["id", "category"], set_={"expires_at": expires_at}
            )
            await connection.execute(statement, rows)

    async def categories_for(self, context: RequestContext, uri: str) -> set[str]:
        """Return the categories that have returned this URI to this caller."""
        query = select(links.c.category).where(links.c.id == _row_id(context, uri))
        async with self._database.engine.connect() as connection:
            return set(await connection.scalars(query))

    async def delete_expired(self) -> None:
        await delete_gradually(self._database, links.c.seq, links.c.expires_at < utc_now())


def _row_id(context: RequestContext, uri: str) -> str:
    owner = context.owner
    return hashlib.sha256(jsontext.encode([owner.name, owner.session_id, uri])).hexdigest()
