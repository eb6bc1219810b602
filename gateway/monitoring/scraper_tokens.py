"""Who may read the metrics while the database cannot say: an outage is when they matter most."""

from gateway import background
from gateway.auth.admins import ACTIVE_ADMINS, Admin, admin_of_token
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.tables import admins

_TIMEOUT_SECONDS = 5
_TIMEOUT_IF_KNOWN_SECONDS = 1


class ScraperTokenCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_known: dict[str, Admin] = {}

    async def refresh(self) -> None:
        """For the workers that no scrape happens to reach before an outage."""
        async with self._database.engine.connect() as connection:
            rows = await connection.execute(ACTIVE_ADMINS.add_columns(admins.c.digest))
        self._last_known = {row.digest: Admin(*row[:-1]) for row in rows}

    async def admin_of_token(self, digest: str) -> Admin | None:
        known = self._last_known.get(digest)
        lookup = background.share(admin_of_token(self._database, digest), "admin lookup")
        try:
            patience = _TIMEOUT_IF_KNOWN_SECONDS if known else _TIMEOUT_SECONDS
            admin = await background.join(lookup, patience)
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
