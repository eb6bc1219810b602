"""The console sessions of people who signed in at the `[sign_in]` provider.

A session holds claims and no level, so the match rules in force decide each request. It is short,
because only a new sign-in shows whether the provider still vouches for those claims.
"""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, insert, select

from gateway import jsontext
from gateway.audit.changes import record_change
from gateway.auth import tokens
from gateway.auth.admins import Admin
from gateway.auth.federation.registry import ProviderRegistry
from gateway.clock import utc_now
from gateway.config.federation import SIGN_IN
from gateway.core.principal import Identity
from gateway.jsontext import JsonObject
from gateway.protocol.errors import Refusal
from gateway.storage import Database
from gateway.storage.tables import agents, identities, person_sessions

_LIFETIME = timedelta(minutes=55)  # under an hour, even if replicas' clocks differ


@dataclass(frozen=True, slots=True)
class Person(Admin):
    """A signed-in person as an admin. Its name is its agent's, and it may have two levels."""

    @property
    def actor(self) -> str:
        return self.admin


async def open_session(
    database: Database, agent: str, claims: JsonObject, address: str
) -> str | None:
    """Return the secret of a new session, or None if the person's agent is disabled or gone."""
    now, secret = utc_now(), tokens.new_token(tokens.PERSON_SESSION_PREFIX)
    enabled = select(agents.c.name).where(agents.c.name == agent, agents.c.disabled_at.is_(None))
    async with database.engine.begin() as connection:
        await connection.execute(delete(person_sessions).where(person_sessions.c.expires_at <= now))
        if await connection.scalar(enabled) is None:
            return None
        await connection.execute(
            insert(person_sessions).values(
                digest=tokens.digest(secret),
                agent=agent,
                claims=jsontext.encode_text(claims),
                expires_at=now + _LIFETIME,
            )
        )
        await record_change(connection, agent, "admin.sign_in", None, address=address)
    return secret


async def person_of_session(
    providers: ProviderRegistry, database: Database, digest: str
) -> Person | None:
    """Return the person with the levels of all the rules that hold, or None if there are none."""
    query = (
        select(person_sessions, identities.c.issuer, identities.c.subject, agents.c.created_at)
        .select_from(person_sessions.join(agents).join(identities))
        .where(
            person_sessions.c.digest == digest,
            person_sessions.c.expires_at > utc_now(),
            agents.c.disabled_at.is_(None),
        )
    )
    async with database.engine.connect() as connection:
        row = (await connection.execute(query)).first()
    if row is None:
        return None
    identity = Identity(SIGN_IN, row.issuer, row.subject, jsontext.decode(row.claims))
    try:
        levels = providers.match(identity).admin_levels
    except Refusal:
        return None
    if not levels:
        return None
    is_limited = "full" not in levels
    return Person(
        row.agent,
        read_only=is_limited and "read_only" in levels,
        created_at=row.created_at,
        revoked_at=None,
        approver=is_limited and "approver" in levels,
    )


async def end_session(database: Database, digest: str) -> None:
    session = person_sessions.c.digest == digest
    async with database.engine.connect() as connection:
        # Anyone can send a made-up cookie, which must not cost a write.
        if await connection.scalar(select(person_sessions.c.digest).where(session)) is None:
            return
    async with database.engine.begin() as connection:
        await connection.execute(delete(person_sessions).where(session))
