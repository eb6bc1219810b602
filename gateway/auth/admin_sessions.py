"""Admins' browser credentials: single-use sign-in links, and the sessions that they open."""

from datetime import timedelta

from sqlalchemy import delete, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.audit.changes import record_change
from gateway.auth import tokens
from gateway.auth.admins import (
    ACTIVE_ADMINS,
    APPROVER_MARK,
    Admin,
    find_admin,
    has_digest,
    stored_digest,
)
from gateway.clock import utc_now
from gateway.errors import OperatorError
from gateway.storage import Database
from gateway.storage.tables import admin_sessions, admins, person_sessions

LINK_MINUTES = 15
SESSION_LIFETIME = timedelta(hours=12)


async def create_link(database: Database, name: str, base_url: str, *, actor: str) -> str:
    """Return a sign-in link.

    The secret is in the URL's fragment, which a browser sends to no server and in no Referer.
    """
    async with database.engine.begin() as connection:
        admin = await find_admin(connection, name)
        if admin.revoked_at:
            raise OperatorError(f"The admin {name} is revoked. Run: gateway admin create {name}")
        lifetime = timedelta(minutes=LINK_MINUTES)
        secret = await _issue(connection, admin, tokens.SIGN_IN_LINK_PREFIX, lifetime)
        await record_change(connection, actor, "admin.link", None, admin=name)
    return f"{base_url}/admin/sign-in#{secret}"


async def redeem_link(database: Database, digest: str) -> Admin | None:
    """Return the link's admin and invalidate the link, or None if it is not valid."""
    admin = await admin_of_session(database, digest)
    return admin if admin and await end_session(database, digest) else None


async def open_session(database: Database, admin: Admin, address: str) -> str:
    async with database.engine.begin() as connection:
        await record_change(connection, admin.actor, "admin.sign_in", None, address=address)
        return await _issue(connection, admin, tokens.SESSION_PREFIX, SESSION_LIFETIME)


async def admin_of_session(database: Database, digest: str) -> Admin | None:
    query = ACTIVE_ADMINS.join(admin_sessions).where(
        has_digest(admin_sessions.c.digest, digest), admin_sessions.c.expires_at > utc_now()
    )
    async with database.engine.connect() as connection:
        row = (await connection.execute(query)).first()
    return None if row is None else Admin(*row)


async def end_session(database: Database, digest: str) -> bool:
    """Delete a session or a link. Of several concurrent callers, only one gets True."""
    async with database.engine.begin() as connection:
        ended = await connection.execute(
            delete(admin_sessions).where(has_digest(admin_sessions.c.digest, digest))
        )
    return ended.rowcount == 1


async def known_digests(database: Database) -> set[str]:
    """Return the digest of every admin token, link and session that may still be valid."""
    query = select(admins.c.digest).where(admins.c.revoked_at.is_(None))
    async with database.engine.connect() as connection:
        sessions = select(admin_sessions.c.digest), select(person_sessions.c.digest)
        stored = await connection.scalars(query.union_all(*sessions))
    return {digest.removeprefix(APPROVER_MARK) for digest in stored}


async def _issue(
    connection: AsyncConnection, admin: Admin, prefix: str, lifetime: timedelta
) -> str:
    now, secret = utc_now(), tokens.new_token(prefix)
    await connection.execute(delete(admin_sessions).where(admin_sessions.c.expires_at <= now))
    await connection.execute(
        insert(admin_sessions).values(
            digest=stored_digest(secret, approver=admin.approver),
            admin=admin.admin,
            expires_at=now + lifetime,
        )
    )
    return secret
