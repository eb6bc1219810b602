"""A worker's cache of principals, loaded on demand and trusted only while the lease is valid."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from gateway import background
from gateway.auth import tokens
from gateway.auth.federation.registry import ProviderRegistry
from gateway.auth.principal_loader import BY_DIGEST, BY_NAME, PrincipalLoader, Principals
from gateway.auth.sub_keys.cache import SubKeyCache
from gateway.config.models import SubKeys
from gateway.core.address_limiter import AddressLimiter
from gateway.core.principal import Principal
from gateway.core.sub_key import AccessTokenRoot, JwtRoot, SubKey
from gateway.protocol.errors import Reason, Refusal, database_unavailable
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.agents import is_federated
from gateway.storage.lease import TIMEOUT_SECONDS, Lease
from gateway.storage.portable import storable

_MAX_CACHED = 200_000  # about half a kilobyte each
_MAX_CACHED_JWTS = 10_000
_MISSES_PER_SECOND = 20


class IdentityCache:
    """Finds the principal for a key, a sub-key or an agent's name, usually without a query."""

    def __init__(
        self, database: Database, lease: Lease, get_settings: Callable[[], SubKeys] = SubKeys
    ) -> None:
        self.lease = lease
        self.sub_keys = SubKeyCache(database, get_settings)
        self.providers = ProviderRegistry(database, lease)
        # Finds an OAuth token by its digest. It is set later, since OAuth builds on this cache.
        self.by_access_token: Callable[[str], Awaitable[Principal | None]] | None = None
        # Only what exists is cached, so no caller can grow this by guessing.
        self._keys: OrderedDict[str, Principal] = OrderedDict()
        self._names: OrderedDict[str, Principal] = OrderedDict()
        self._jwt_roots: OrderedDict[str, Principal] = OrderedDict()  # those behind sub-keys
        self._key_loader = PrincipalLoader(
            database, self.lease, BY_DIGEST, partial(_add_to_cache, self._keys)
        )
        self._name_loader = PrincipalLoader(
            database, self.lease, BY_NAME, partial(_add_to_cache, self._names)
        )
        self._misses = AddressLimiter()
        self._sub_key_misses = AddressLimiter()  # apart, since ended sub-keys are soon unknown

    def is_current(self, principal: Principal) -> bool:
        """Whether a principal that was loaded earlier is still valid. It does not wait."""
        return (
            self.lease.is_valid()
            and principal.version == self.lease.version
            and (principal.expires_at is None or time.time() < principal.expires_at)
            and (principal.sub_key is None or self.sub_keys.is_current(principal.sub_key))
        )

    async def until_stale(self, principal: Principal) -> None:
        """Return when the principal must be looked up again."""
        lifetime = principal.expires_at and principal.expires_at - time.time()
        with suppress(TimeoutError):
            async with asyncio.timeout(lifetime):
                changed = self.lease.until_changed(principal.version or self.lease.version)
                if principal.sub_key is None:
                    await changed
                else:
                    await background.first(changed, self.sub_keys.until_stale(principal.sub_key))

    def cached(self, key: str) -> Principal | None:
        """Return what `by_key` or `by_sub_key` would, or None if that might need a wait."""
        digest = tokens.digest(key)
        if principal := self._if_current(self._keys, digest):
            return principal if self.lease.is_valid() else None
        principal = self.sub_keys.last_principal(digest)
        return principal if principal and self.is_current(principal) else None

    async def by_key(self, key: str, address: str | None) -> Principal | None:
        digest = tokens.digest_of(key, tokens.AGENT_KEY_PREFIX)
        if digest is None:
            return None
        if principal := await self._from_cache(self._keys, digest):
            return principal
        # Anyone can compute a checksum, so failed lookups, which cost a query, are rate-limited.
        if address and digest not in self._keys and self._misses.is_exhausted(address):
            raise _too_many_misses()
        principal = await _load(self._key_loader, digest)
        if principal is None and address:
            self._misses.take(address, _MISSES_PER_SECOND, 1)
        return principal

    async def by_sub_key(self, digest: str, address: str | None) -> Principal | None:
        """Return the principal of the key or token that it comes from, narrowed by the sub-key."""
        if address and digest not in self.sub_keys and self._sub_key_misses.is_exhausted(address):
            raise _too_many_misses()
        if (sub_key := await self.sub_keys.get(digest)) is None:
            if address:
                self._sub_key_misses.take(address, _MISSES_PER_SECOND, 1)
            return None
        if isinstance(sub_key.root, JwtRoot):
            root = await self._jwt_behind(sub_key, sub_key.root)
        elif isinstance(sub_key.root, AccessTokenRoot):
            by_digest = self.by_access_token
            root = await by_digest(sub_key.root.digest) if by_digest else None
        else:
            root = await self._from_cache(self._keys, sub_key.root)
            root = root or await _load(self._key_loader, sub_key.root)
        # A deleted agent's sub-key may still be cached, and a JWT can bring that name back.
        if root is None or root.generation != sub_key.generation:
            return None
        return self.sub_keys.narrowed(root, sub_key)

    async def by_name(self, agent: str) -> Principal | None:
        """Return the principal for a call with no key: a run, a replay or the playground."""
        agent = storable(agent)  # a name that the database refuses would fail others' loads
        if is_federated(agent) and (last_seen := await self.providers.last_seen(agent)):
            return last_seen
        return await self._from_cache(self._names, agent) or await _load(self._name_loader, agent)

    async def _jwt_behind(self, sub_key: SubKey, jwt: JwtRoot) -> Principal | None:
        """Judge the JWT's own claims, by the rules and the issuer's keys as they are now."""
        lookup_key = f"{sub_key.agent} {jwt.generation} {sub_key.ancestors[0]}"
        if cached := await self._from_cache(self._jwt_roots, lookup_key):
            return cached
        version = self.lease.version
        await self.providers.check_still_trusted(jwt.identity)
        root = await self.providers.principal(jwt.identity, None, None)
        if root is None or (root.agent, root.generation) != (sub_key.agent, jwt.generation):
            return None
        root = replace(root, version=version)
        _add_to_cache(self._jwt_roots, {lookup_key: root}, _MAX_CACHED_JWTS)
        return root

    async def _from_cache(self, cached: Principals, lookup_key: str) -> Principal | None:
        if not self.lease.is_valid():
            await self.lease.refresh()
        return self._if_current(cached, lookup_key)

    def _if_current(self, cached: Principals, lookup_key: str) -> Principal | None:
        principal = cached.get(lookup_key)
        return principal if principal and principal.version == self.lease.version else None


def _too_many_misses() -> Refusal:
    return Refusal(Reason.RATE_LIMITED, "Too many unknown keys from this address.", retry_after=1)


async def _load(loader: PrincipalLoader, lookup_key: str) -> Principal | None:
    try:
        return (await background.join(loader.load(lookup_key), TIMEOUT_SECONDS)).get(lookup_key)
    except DATABASE_ERRORS:
        raise database_unavailable() from None


def _add_to_cache(
    cached: OrderedDict[str, Principal], found: Principals, size: int = _MAX_CACHED
) -> None:
    cached.update(found)
    while len(cached) > size:
        cached.popitem(last=False)
