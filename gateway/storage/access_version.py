"""Transactions that raise the access version, which invalidates every worker's cache."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.storage import Database
from gateway.storage.lease import LEASE_SECONDS
from gateway.storage.tables import access_version

_CLOCK_MARGIN = 1.1  # for machines whose clocks run at slightly different rates


@asynccontextmanager
async def access_transaction(
    database: Database, *, wait: bool = True
) -> AsyncIterator[AsyncConnection]:
    """Open a transaction whose changes every worker enforces by the time the block exits.

    `wait=False` is for creating something new, which no worker can have cached.
    """
    async with database.priority_engine.begin() as connection:
        # First, so that the row's lock serializes concurrent changes.
        await connection.execute(
            update(access_version).values(version=access_version.c.version + 1)
        )
        yield connection
    if wait:
        await wait_out_lease()


async def wait_out_lease() -> None:
    """Return once every lease that began before now has ended."""
    await asyncio.sleep(LEASE_SECONDS * _CLOCK_MARGIN)
