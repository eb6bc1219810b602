"""Failing fast when a PostgreSQL server stops responding.

A frozen server, a lost network and a pooler without its server all keep connections open and
answer nothing. A statement timeout cannot distinguish that from a slow query. So while a pool is
in use the watchdog sends a probe query, and if that gets no response it drops the pools'
connections, which makes whatever waits on them fail at once.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import asyncpg

from gateway import background
from gateway.storage.postgres import DirectConnection, Postgres

logger = logging.getLogger("gateway.storage")

_CHECK_INTERVAL_SECONDS = 0.5
_PROBE_TIMEOUT_SECONDS = 2


class Watchdog:
    """A monitor that drops the pools' connections when the server stops responding."""

    def __init__(self, postgres: Postgres) -> None:
        self._postgres = postgres
        self._probe_connection = DirectConnection(postgres)
        self._open: set[asyncpg.Connection[Any]] = set()
        self._opening: set[asyncio.Timeout] = set()
        self.is_unresponsive = False

    async def connect(self) -> "asyncpg.Connection[Any]":
        """Open a connection for a pool, and track it so that it can be dropped."""
        if self.is_unresponsive:
            raise TimeoutError
        async with asyncio.timeout(None) as attempt:
            self._opening.add(attempt)
            try:
                connection = await self._postgres.connect()
            finally:
                self._opening.discard(attempt)
        self._open = {connection, *(other for other in self._open if not other.is_closed())}
        return connection

    async def watch(self, is_busy: Callable[[], bool]) -> None:
        was_busy = False
        try:
            while True:
                await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
                if self.is_unresponsive:
                    self.is_unresponsive = not await self._responds()
                # Probe twice: a stale connection or a blocked event loop can fail one probe.
                elif (
                    was_busy
                    and is_busy()
                    and not (await self._responds() or await self._responds())
                ):
                    logger.error("The database does not answer. Its connections are dropped.")
                    self.is_unresponsive = True
                    self.drop_connections()
                was_busy = is_busy()
        finally:
            self.is_unresponsive = False
            self._probe_connection.close()

    def drop_connections(self) -> None:
        while self._open:
            self._open.pop().terminate()
        while self._opening:
            self._opening.pop().reschedule(0)

    async def _responds(self) -> bool:
        probe = background.share(self._probe_connection.value("SELECT 1", timeout=60), "watchdog")
        try:
            await background.join(probe, _PROBE_TIMEOUT_SECONDS)
        # PgBouncer rejects new clients this way, while those in its queue go on waiting.
        except (TimeoutError, ConnectionError, asyncpg.PostgresConnectionError):
            return False
        except (
            OSError,
            asyncpg.PostgresError,
            asyncpg.InterfaceError,
            asyncpg.InternalClientError,
        ):
            pass  # such as too many connections, which does not affect the open ones
        finally:
            await background.stop(probe)
        return True
