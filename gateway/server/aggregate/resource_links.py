"""Which category gave a caller a link. A result may link to a resource that no list holds."""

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
    def __init__(self, database: Database) -> None:
        self._database = database

    async def note(self, context: RequestContext, category: str, uris: Collection[str]) -> None:
        expires_at = utc_now() + (_LIFETIME if context.principal.agent else _ANONYMOUS_LIFETIME)
        # In one order, so that two results with the same links cannot deadlock.
        ids = sorted(_stored(context, uri) for uri in uris)
        rows = [{"id": one, "category": category, "expires_at": expires_at} for one in ids]
        async with self._database.engine.begin() as connection:
            note = upsert(connection, links).on_conflict_do_update(
                index_elements=["id", "category"], set_={"expires_at": expires_at}
            )
            await connection.execute(note, rows)

    async def givers(self, context: RequestContext, uri: str) -> set[str]:
        query = select(links.c.category).where(links.c.id == _stored(context, uri))
        async with self._database.engine.connect() as connection:
            return set(await connection.scalars(query))

    async def forget_expired(self) -> None:
        await delete_gradually(self._database, links.c.seq, links.c.expires_at < utc_now())


def _stored(context: RequestContext, uri: str) -> str:
    owner = context.owner
    return hashlib.sha256(jsontext.encode([owner.agent, owner.session_id, uri])).hexdigest()
