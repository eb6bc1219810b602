"""A worker's cache of principals, loaded on demand and trusted only while the lease is valid."""

import asyncio
import time
from collections import OrderedDict
from contextlib import suppress
from functools import partial

from gateway import background
from gateway.auth import tokens
from gateway.auth.principal_loader import BY_DIGEST, BY_NAME, PrincipalLoader, Principals
from gateway.core.address_limiter import AddressLimiter
from gateway.core.principal import Principal
from gateway.protocol.errors import Reason, Refusal, database_unavailable
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.lease import TIMEOUT_SECONDS, Lease
from gateway.storage.portable import storable

_MAX_CACHED = 200_000  # about half a kilobyte each
_MISSES_PER_SECOND = 20


class IdentityCache:
    """Finds the principal for an agent key or an agent's name, usually without a query."""

    def __init__(self, database: Database, lease: Lease) -> None:
        self.lease = lease
        # Only what exists is cached, so no caller can grow this by guessing.
        self._keys: OrderedDict[str, Principal] = OrderedDict()
        self._names: OrderedDict[str, Principal] = OrderedDict()
        self._key_loader = PrincipalLoader(
            database, self.lease, BY_DIGEST, partial(_add_to_cache, self._keys)
        )
        self._name_loader = PrincipalLoader(
            database, self.lease, BY_NAME, partial(_add_to_cache, self._names)
        )
        self._misses = AddressLimiter()

    def is_current(self, principal: Principal) -> bool:
        """Whether a principal that was loaded earlier is still valid. It does not wait."""
        return (
            self.lease.is_valid()
            and principal.version == self.lease.version
            and (principal.expires_at is None or time.time() < principal.expires_at)
        )

    async def until_stale(self, principal: Principal) -> None:
        """Return when the principal must be looked up again."""
        lifetime = principal.expires_at and principal.expires_at - time.time()
        with suppress(TimeoutError):
            async with asyncio.timeout(lifetime):
                await self.lease.until_changed(principal.version or self.lease.version)

    def cached(self, key: str) -> Principal | None:
        """Return what `by_key` would, or None if that cannot be known without waiting."""
        principal = self._if_current(self._keys, tokens.digest(key))
        return principal if principal and self.lease.is_valid() else None

    async def by_key(self, key: str, address: str | None) -> Principal | None:
        digest = tokens.digest_of(key, tokens.AGENT_KEY_PREFIX)
        if digest is None:
            return None
        if principal := await self._from_cache(self._keys, digest):
            return principal
        # Anyone can compute a checksum, so failed lookups, which cost a query, are rate-limited.
        if address and digest not in self._keys and self._misses.is_exhausted(address):
            message = "Too many unknown keys from this address."
            raise Refusal(Reason.RATE_LIMITED, message, retry_after=1)
        principal = await _load(self._key_loader, digest)
        if principal is None and address:
            self._misses.take(address, _MISSES_PER_SECOND, 1)
        return principal

    async def by_name(self, agent: str) -> Principal | None:
        """Return the principal for a call with no key: a run, a replay or the playground."""
        agent = storable(agent)  # a name that the database refuses would fail others' loads
        return await self._from_cache(self._names, agent) or await _load(self._name_loader, agent)

    async def _from_cache(self, cached: Principals, lookup_key: str) -> Principal | None:
        if not self.lease.is_valid():
            await self.lease.refresh()
        return self._if_current(cached, lookup_key)

    def _if_current(self, cached: Principals, lookup_key: str) -> Principal | None:
        principal = cached.get(lookup_key)
        return principal if principal and principal.version == self.lease.version else None


async def _load(loader: PrincipalLoader, lookup_key: str) -> Principal | None:
    try:
        return (await background.join(loader.load(lookup_key), TIMEOUT_SECONDS)).get(lookup_key)
    except DATABASE_ERRORS:
        raise database_unavailable() from None


def _add_to_cache(cached: OrderedDict[str, Principal], found: Principals) -> None:
    cached.update(found)
    while len(cached) > _MAX_CACHED:
        cached.popitem(last=False)
