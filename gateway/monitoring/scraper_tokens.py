"""Authenticating /metrics during a database outage, which is when metrics matter most."""

from gateway import background
from gateway.auth.admins import ACTIVE_ADMINS, Admin, admin_of_token
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.errors import join_query
from gateway.storage.tables import admins

_TIMEOUT_SECONDS = 5
_TIMEOUT_IF_KNOWN_SECONDS = 1


class ScraperTokenCache:
    """Looks up admin tokens, and falls back on the last known ones if the database is down."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_known: dict[str, Admin] = {}

    async def refresh(self) -> None:
        """Cache all active tokens, since a worker may get its first scrape during an outage."""
        async with self._database.engine.connect() as connection:
            rows = await connection.execute(ACTIVE_ADMINS.add_columns(admins.c.digest))
        self._last_known = {row.digest: Admin(*row[:-1]) for row in rows}

    async def admin_of_token(self, digest: str) -> Admin | None:
        known = self._last_known.get(digest)
        lookup = admin_of_token(self._database, digest)
        try:
            timeout = _TIMEOUT_IF_KNOWN_SECONDS if known else _TIMEOUT_SECONDS
            admin = await join_query(background.share(lookup, "admin lookup"), timeout)
        except DATABASE_ERRORS:
            if known is None:
                raise
            return known
        if admin is None:
            self._last_known.pop(digest, None)
        else:
            self._last_known[digest] = admin
        return admin

    def is_cached(self, digest: str) -> bool:
        return digest in self._last_known
