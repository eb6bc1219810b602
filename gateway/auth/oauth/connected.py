"""The clients that are connected to each agent, as an operator lists and revokes them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row, select

from gateway.auth import tokens
from gateway.auth.oauth import store
from gateway.auth.oauth.redirect_uris import destination
from gateway.clock import utc_now
from gateway.errors import NotFound
from gateway.storage import Database
from gateway.storage.agents import require_agent
from gateway.storage.portable import one_page, storable
from gateway.storage.tables import keys, oauth_authorizations, oauth_tokens

_authorizations = oauth_authorizations.c


@dataclass(frozen=True, slots=True)
class ConnectedClient:
    """One consent to an OAuth client. The call log has its id as `key_id`."""

    authorization_id: str
    agent: str
    name: str
    document_url: str | None
    redirects_to: str
    category: str | None
    key_id: str | None
    created_at: datetime
    refreshed_at: datetime | None


async def list_clients(
    database: Database,
    agent: str | None = None,
    *,
    after: str | None = None,
    limit: int | None = None,
) -> list[ConnectedClient]:
    """List those that have not expired, and that neither a revocation nor their key has ended."""
    now = utc_now()
    query = (
        select(oauth_authorizations)
        .outerjoin(keys, keys.c.id == _authorizations.key_id)
        .where(_authorizations.revoked_at.is_(None), _authorizations.expires_at > now)
        .where(keys.c.revoked_at.is_(None), keys.c.expires_at.is_(None) | (keys.c.expires_at > now))
        .order_by(_authorizations.agent, _authorizations.created_at)
    )
    query = one_page(query, _authorizations.id, after and storable(after), limit)
    async with database.engine.connect() as connection:
        if agent is not None:
            await require_agent(connection, agent)
            query = query.where(_authorizations.agent == agent)
        return [_from_row(row) for row in await connection.execute(query)]


async def revoke_client(
    database: Database, authorization_id: str, *, agent: str | None = None, actor: str
) -> ConnectedClient:
    """A token is accepted in place of the id, since whoever finds a leaked one lacks that."""
    by_token = select(oauth_tokens.c.authorization_id).filter_by(
        digest=tokens.digest(authorization_id)
    )
    chosen = (_authorizations.id == storable(authorization_id)) | _authorizations.id.in_(by_token)
    async with database.engine.connect() as connection:
        row = (await connection.execute(select(oauth_authorizations).where(chosen))).first()
    if row is None or agent not in (None, row.agent):
        raise NotFound("There is no such connected client. See: gateway client list")
    await store.revoke(database, row.id, actor=actor)
    return _from_row(row)


def _from_row(row: Row[*tuple[Any, ...]]) -> ConnectedClient:
    return ConnectedClient(
        row.id,
        row.agent,
        row.client_name,
        row.client_id if row.client_id.startswith("https://") else None,
        destination(row.redirect_uri),
        row.category,
        row.key_id,
        row.created_at,
        row.refreshed_at,
    )
