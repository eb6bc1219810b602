"""Whose token, link or session this is, with failures rationed by address.

An address that has failed too often is slowed down, not shut out: its tries wait for one shared
reading of all digests. So a flood costs few queries, and a good token still gets in beside it.
"""

import asyncio
import math
from functools import partial

from starlette.exceptions import HTTPException
from starlette.requests import Request

from gateway import background
from gateway.auth import admin_sessions, admins, tokens
from gateway.auth.admins import Admin
from gateway.core.throttle import Throttle
from gateway.storage import Database
from gateway.web.callers import address_of

_FAILURES_PER_MINUTE = 20
_SLOWED_SECONDS = 0.5
_TIMEOUT_SECONDS = 5
_LOOKUPS = {
    tokens.ADMIN_TOKEN_PREFIX: admins.admin_of_token,
    tokens.SIGN_IN_LINK_PREFIX: admin_sessions.redeem_link,
    tokens.SESSION_PREFIX: admin_sessions.admin_of_session,
}


class Credentials:
    def __init__(self) -> None:
        self._failures = Throttle()
        self._next_reading: asyncio.Task[set[str]] | None = None

    async def identify(self, request: Request, secret: str, prefix: str) -> Admin | None:
        """Raises 429 in place of returning None, once the address has failed too often."""
        address = address_in(request)
        if digest := tokens.digest_of(secret, prefix):
            database, scraper_tokens = (
                request.state.runtime.database,
                request.state.runtime.scraper_tokens,
            )
            is_scrape = request.scope["path"] == "/metrics" and prefix == tokens.ADMIN_TOKEN_PREFIX
            if (
                not self._failures.is_spent(address)
                or (is_scrape and scraper_tokens.is_cached(digest))
                or await self._is_known(database, digest)
            ):
                find = (
                    scraper_tokens.admin_of_token
                    if is_scrape
                    else partial(_LOOKUPS[prefix], database)
                )
                lookup = background.share(find(digest), "admin lookup")
                if admin := await background.join(lookup, _TIMEOUT_SECONDS):
                    return admin
        if wait := self._failures.take(address, _FAILURES_PER_MINUTE, 60):
            message = "Too many failed tries from this address. A valid token still works."
            raise HTTPException(429, message, {"Retry-After": str(math.ceil(wait))})
        return None

    async def _is_known(self, database: Database, digest: str) -> bool:
        if self._next_reading is None:
            self._next_reading = background.share(self._read_soon(database), "admin digests")
        return digest in await background.join(self._next_reading, _TIMEOUT_SECONDS)

    async def _read_soon(self, database: Database) -> set[str]:
        await asyncio.sleep(_SLOWED_SECONDS)
        self._next_reading = None  # whoever comes now may hold something newer than this reading
        return await admin_sessions.known_digests(database)


def address_in(request: Request) -> str:
    return address_of(request.scope, request.state.runtime.settings.http.trusted_proxies)
