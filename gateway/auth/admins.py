"""Admins: the people and scripts that operate the gateway. Unlike agents, they have no grants.

An admin is looked up on each request, so a revocation takes effect without waiting for a lease.

An approver's token, links and sessions are stored with a mark before the digest. Release 0.1.0,
which would let an approver see everything, therefore finds none of them.
"""

from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.audit.changes import record_change
from gateway.auth import tokens
from gateway.auth.agents import check_name
from gateway.clock import utc_now
from gateway.errors import NotFound, OperatorError, did_you_mean
from gateway.storage import Database
from gateway.storage.portable import storable, upsert
from gateway.storage.tables import admin_sessions, admins

APPROVER_MARK = "approver:"


@dataclass(frozen=True, slots=True)
class Admin:
    """An admin, without its token. It has full access unless it is read-only or an approver."""

    admin: str
    read_only: bool
    created_at: datetime
    revoked_at: datetime | None
    approver: bool

    @property
    def may_read(self) -> bool:
        """Whether it sees more than approvals."""
        return self.read_only or not self.approver

    @property
    def may_decide(self) -> bool:
        return self.approver or not self.read_only

    @property
    def may_change(self) -> bool:
        return not self.read_only and not self.approver

    @property
    def actor(self) -> str:
        """The name under which the change log and the call log record this admin."""
        return f"admin:{self.admin}"


@dataclass(frozen=True, slots=True)
class IssuedToken:
    """A new admin token. Only its digest is stored, so it cannot be shown again."""

    admin: str
    read_only: bool
    token: str = field(repr=False)
    approver: bool


_IS_APPROVER = admins.c.digest.startswith(APPROVER_MARK)
ALL_ADMINS = select(
    admins.c.name,
    (admins.c.read_only & ~_IS_APPROVER).label("read_only"),
    admins.c.created_at,
    admins.c.revoked_at,
    _IS_APPROVER.label("approver"),
)
ACTIVE_ADMINS = ALL_ADMINS.where(admins.c.revoked_at.is_(None))


def stored_digest(secret: str, *, approver: bool) -> str:
    return APPROVER_MARK * approver + tokens.digest(secret)


def has_digest(column: ColumnElement[str], digest: str) -> ColumnElement[bool]:
    return column.in_([digest, APPROVER_MARK + digest])


async def create_admin(
    database: Database, name: str, *, read_only: bool = False, approver: bool = False, actor: str
) -> IssuedToken:
    """Create an admin. A revoked admin's name may be reused, which is how a token is replaced."""
    check_name(name)
    if read_only and approver:
        raise OperatorError("Give only one of --read-only and --approver.")
    token = tokens.new_token(tokens.ADMIN_TOKEN_PREFIX)
    values = {
        "digest": stored_digest(token, approver=approver),
        "read_only": read_only or approver,  # the least that release 0.1.0 knows
        "created_at": utc_now(),
        "revoked_at": None,
    }
    async with database.engine.begin() as connection:
        create = (
            upsert(connection, admins)
            .values(name=name, **values)
            .on_conflict_do_update(
                index_elements=["name"], set_=values, where=admins.c.revoked_at.is_not(None)
            )
        )
        if await connection.scalar(create.returning(admins.c.name)) is None:
            raise OperatorError(
                f"The admin {name} already exists. To sign in, run: gateway admin link {name}"
            )
        await connection.execute(delete(admin_sessions).where(admin_sessions.c.admin == name))
        level = {"read_only": read_only} | ({"approver": True} if approver else {})
        await record_change(connection, actor, "admin.create", None, admin=name, **level)
    return IssuedToken(name, read_only, token, approver)


async def revoke_admin(database: Database, name: str, *, actor: str) -> Admin:
    """Revoke an admin's token, links and sessions."""
    revoke = update(admins).where(admins.c.name == storable(name), admins.c.revoked_at.is_(None))
    async with database.engine.begin() as connection:
        if (await connection.execute(revoke.values(revoked_at=utc_now()))).rowcount:
            await record_change(connection, actor, "admin.revoke", None, admin=name)
        return await find_admin(connection, name)


async def list_admins(database: Database) -> list[Admin]:
    async with database.engine.connect() as connection:
        rows = await connection.execute(ALL_ADMINS.order_by(admins.c.name))
    return [Admin(*row) for row in rows]


async def find_admin(connection: AsyncConnection, name: str) -> Admin:
    row = (await connection.execute(ALL_ADMINS.where(admins.c.name == storable(name)))).first()
    if row is None:
        hint = did_you_mean(name, await connection.scalars(select(admins.c.name)))
        raise NotFound(f"There is no admin named {name[:80]!r}.{hint}")
    return Admin(*row)


async def has_admins(database: Database) -> bool:
    async with database.engine.connect() as connection:
        return await connection.scalar(ACTIVE_ADMINS.limit(1)) is not None


async def admin_of_token(database: Database, digest: str) -> Admin | None:
    query = ACTIVE_ADMINS.where(has_digest(admins.c.digest, digest))
    async with database.engine.connect() as connection:
        row = (await connection.execute(query)).first()
    return None if row is None else Admin(*row)
