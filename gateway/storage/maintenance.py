"""Recurring database work, such as removing what has expired."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from sqlalchemy import Column, ColumnElement, delete, select

from gateway.storage.database import DATABASE_ERRORS, Database, cause_of

logger = logging.getLogger("gateway.storage")

_ROWS_PER_DELETE = 2000
_RETRY_PAUSE_SECONDS = 0.5


async def repeat(
    job: Callable[[], Awaitable[object]], seconds: float, *, sooner: asyncio.Event | None = None
) -> None:
    """Run a job now, then at an interval or when `sooner` is set. It survives database errors."""
    sooner = sooner or asyncio.Event()
    while True:
        sooner.clear()
        try:
            await job()
        except DATABASE_ERRORS as error:
            logger.debug("A background job failed and will be retried: %s", cause_of(error))
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await sooner.wait()


async def retry(write: Callable[[], Awaitable[object]], subject: str, seconds: float) -> None:
    """Repeat an idempotent write until it succeeds, or log that it failed for that long."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            await write()
            return
        except DATABASE_ERRORS as error:
            if time.monotonic() > deadline:
                logger.error("%s could not be stored: %s", subject, cause_of(error))
                return
        await asyncio.sleep(_RETRY_PAUSE_SECONDS)


async def delete_gradually(
    database: Database,
    key: Column[Any],
    *where: ColumnElement[bool],
    rows_per_delete: int = _ROWS_PER_DELETE,
) -> int:
    """Delete in short transactions, so that no writer waits long. Return the number of rows."""
    total = 0
    batch = select(key).where(*where).limit(rows_per_delete).with_for_update(skip_locked=True)
    while True:
        async with database.engine.begin() as connection:
            deleted = await connection.execute(delete(key.table).where(key.in_(batch)))
        total += deleted.rowcount
        if deleted.rowcount < rows_per_delete:
            return total
        await asyncio.sleep(0.05)
