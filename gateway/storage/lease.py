"""Revocation without a query on each call.

Every change raises one version number. A worker trusts what it has cached only under a lease,
timed from before it read that number. Whoever makes a change waits out one lease, so by then no
worker anywhere acts on the old state.
"""

import asyncio
import time

from sqlalchemy import select

from gateway import background
from gateway.protocol.errors import database_unavailable
from gateway.storage import DATABASE_ERRORS, Database, tables
from gateway.storage.postgres import DirectConnection

LEASE_SECONDS = 0.5
TIMEOUT_SECONDS = 2.0  # how long a caller waits for the database before it gets 503


class Lease:
    """A worker's time-limited right to trust the access version that it last read."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._direct = database.postgres and DirectConnection(database.postgres)
        self.version = 0
        self._valid_until = 0.0
        self._renewal: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._watchers = 0
        self._watch: asyncio.Task[None] | None = None

    def is_valid(self) -> bool:
        """Return whether the version is still trusted, and start renewing it if that ends soon."""
        remaining = self._valid_until - time.monotonic()
        if remaining < LEASE_SECONDS / 2:
            self._renew()
        return remaining > 0

    async def refresh(self) -> None:
        """Return once the version is known to cover every change that returned before now."""
        requested_at = time.monotonic()
        try:
            while self._valid_until <= requested_at:
                await background.join(
                    self._renew(), requested_at + TIMEOUT_SECONDS - time.monotonic()
                )
        except DATABASE_ERRORS:
            raise database_unavailable() from None

    async def until_changed(self, version: int) -> None:
        """Return when `version` is no longer the latest, or the database does not respond."""
        self._watchers += 1
        try:
            if self._watch is None or self._watch.done():
                self._watch = background.spawn(self._renew_while_watched(), "lease watch")
            if self.version == version:
                await self._changed.wait()
        finally:
            self._watchers -= 1

    async def close(self) -> None:
        await background.stop(self._watch, self._renewal)
        if self._direct:
            self._direct.close()

    def _renew(self) -> asyncio.Task[None]:
        if self._renewal is None or self._renewal.done():
            self._renewal = background.share(self._read_version(), "lease renewal")
        return self._renewal

    async def _read_version(self) -> None:
        started_at = time.monotonic()
        version = await self._fetch_version()
        self._valid_until = started_at + LEASE_SECONDS
        if version != self.version:
            self.version = version
            self._wake_watchers()

    async def _fetch_version(self) -> int:
        if self._direct:
            statement = f"SELECT version FROM {tables.access_version.name}"
            return int(await self._direct.value(statement, timeout=TIMEOUT_SECONDS))
        async with self._database.priority_engine.connect() as connection:
            return await connection.scalar(select(tables.access_version.c.version)) or 0

    async def _renew_while_watched(self) -> None:
        while self._watchers:
            try:
                await background.join(self._renew(), TIMEOUT_SECONDS)
            except DATABASE_ERRORS:
                self._wake_watchers()
            await asyncio.sleep(LEASE_SECONDS / 2)

    def _wake_watchers(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
