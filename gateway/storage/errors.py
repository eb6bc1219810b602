"""Telling the database's failures from other I/O errors and timeouts."""

import asyncio
import sqlite3
from typing import TypeVar

import asyncpg
from sqlalchemy import exc

from gateway import background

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
