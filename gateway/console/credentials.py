"""Find the admin behind a token, a sign-in link or a session, and rate-limit failures by address.

An address that has failed too often is slowed down rather than blocked: its attempts wait for one
shared query of all digests. A flood then costs few queries, and a valid token still works.
"""

import asyncio
import math

from starlette.exceptions import HTTPException
from starlette.requests import Request

from gateway import background
from gateway.auth import admin_sessions, admins, person_sessions, tokens
from gateway.auth.admins import Admin
from gateway.core.address_limiter import AddressLimiter
from gateway.runtime import Runtime
from gateway.storage import Database
from gateway.storage.errors import join_query
from gateway.web.addresses import client_address

_MAX_FAILURES_PER_MINUTE = 20
_DELAY_SECONDS = 0.5
_TIMEOUT_SECONDS = 5
_LOOKUPS = {
    tokens.ADMIN_TOKEN_PREFIX: admins.admin_of_token,
    tokens.SIGN_IN_LINK_PREFIX: admin_sessions.redeem_link,
    tokens.SESSION_PREFIX: admin_sessions.admin_of_session,
}


class AdminAuthenticator:
    """Authenticates admins' secrets."""

    def __init__(self) -> None:
        self._failures = AddressLimiter()
        self._next_query: asyncio.Task[set[str]] | None = None

    async def authenticate(self, request: Request, secret: str, prefix: str) -> Admin | None:
        """Return None for an invalid secret, or raise 429 if the address has failed too often."""
        address = request_address(request)
        if digest := tokens.digest_of(secret, prefix):
            database = request.state.runtime.database
            scraper_tokens = request.state.runtime.scraper_tokens
            is_scrape = request.scope["path"] == "/metrics" and prefix == tokens.ADMIN_TOKEN_PREFIX
            if (
                not self._failures.is_exhausted(address)
                or (is_scrape and scraper_tokens.is_cached(digest))
                or await self._is_known(database, digest)
            ):
                find = (
                    scraper_tokens.admin_of_token(digest)
                    if is_scrape
                    else _find(request.state.runtime, prefix, digest)
                )
                lookup = background.share(find, "admin lookup")
                if admin := await join_query(lookup, _TIMEOUT_SECONDS):
                    return admin
        if wait := self._failures.take(address, _MAX_FAILURES_PER_MINUTE, 60):
            message = "Too many failed attempts from this address. A valid token still works."
            raise HTTPException(429, message, {"Retry-After": str(math.ceil(wait))})
        return None

    async def _is_known(self, database: Database, digest: str) -> bool:
        if self._next_query is None:
            self._next_query = background.share(
                self._read_digests_after_delay(database), "admin digests"
            )
        return digest in await join_query(self._next_query, _TIMEOUT_SECONDS)

    async def _read_digests_after_delay(self, database: Database) -> set[str]:
        await asyncio.sleep(_DELAY_SECONDS)
        self._next_query = None  # a later request may carry a secret that this query misses
        return await admin_sessions.known_digests(database)


async def _find(runtime: Runtime, prefix: str, digest: str) -> Admin | None:
    if prefix == tokens.PERSON_SESSION_PREFIX:
        return await person_sessions.person_of_session(runtime.providers, runtime.database, digest)
    return await _LOOKUPS[prefix](runtime.database, digest)


def request_address(request: Request) -> str:
    return client_address(request.scope, request.state.runtime.settings.http.trusted_proxies)
