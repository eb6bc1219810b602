"""Telling the database's failures from other errors, and a full disk from an outage."""

import asyncio
import sqlite3
from typing import TypeVar

import asyncpg
from sqlalchemy import exc

from gateway import background
from gateway.protocol.errors import Reason, Refusal, database_unavailable

T = TypeVar("T")


class DatabaseUnreachable(OSError):
    """A network error or a timeout on the way to the database. The original is its cause."""


# Only the database raises these, so they identify an outage around code that does other I/O too.
OUTAGE_ERRORS = (
    DatabaseUnreachable,
    exc.DBAPIError,
    exc.TimeoutError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    sqlite3.Error,
)


async def join_query(query: "asyncio.Future[T]", timeout: float) -> T:
    """Wait for a task that uses only the database, so that a timeout counts as an outage."""
    try:
        return await background.join(query, timeout)
    except TimeoutError as error:
        raise DatabaseUnreachable from error


def is_disk_full(error: BaseException) -> bool:
    """Return whether a statement failed because the database has no room."""
    cause = error.orig if isinstance(error, exc.DBAPIError) else error
    return (
        getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        or getattr(cause, "sqlstate", None) == asyncpg.DiskFullError.sqlstate
    )


def refusal_for(error: BaseException) -> Refusal:
    """Return the refusal for a call that a database error has stopped."""
    if not is_disk_full(error):
        return database_unavailable()
    message = "The disk of the gateway's database is full. Try again later."
    return Refusal(Reason.UNAVAILABLE, message, retry_after=1)
