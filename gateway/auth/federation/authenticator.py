"""Accepting the JWTs of `[issuers]` as bearer tokens."""

import asyncio
import logging
import time
from collections import OrderedDict
from functools import partial

from msgspec.structs import replace

from gateway import background
from gateway.auth import tokens
from gateway.auth.identity_cache import IdentityCache
from gateway.config.federation import SIGN_IN
from gateway.core.address_limiter import AddressLimiter
from gateway.core.context import RequestContext
from gateway.core.principal import Principal
from gateway.protocol.errors import Reason, Refusal, database_unavailable, quoted

logger = logging.getLogger("gateway.auth")

KEY_ID_PREFIX = "jwt_"
_MAX_CACHED = 10_000  # a few kilobytes each
_MAX_EXPIRY = 2**32  # a later one would overflow timers and dates
_WARNINGS_PER_MINUTE = 10


class JwtAuthenticator:
    """For JWTs. A token is verified once, and again after each change of the access version."""

    def __init__(self, identities: IdentityCache) -> None:
        self._identities = identities
        self._registry = identities.providers
        # Only admitted tokens are cached, so no other caller can push them out.
        self._principals: OrderedDict[str, Principal] = OrderedDict()
        self._loading: dict[tuple[str, int], asyncio.Task[Principal]] = {}
        self._warnings = AddressLimiter()

    async def authenticate(self, context: RequestContext) -> Principal | None:
        token = context.credential
        if token is None or not self._registry.providers:
            return None
        cached = self._principals.get(token)
        if cached and self._identities.is_current(cached):
            return cached
        if token.count(".") != 2:
            return None
        lease = self._identities.lease
        if not lease.is_valid():
            await lease.refresh()
        if cached and cached.version == lease.version and time.time() < (cached.expires_at or 0):
            return cached
        # Callers share a load only within one version: an older one may predate a revocation.
        request = token, lease.version
        if request not in self._loading:
            self._loading[request] = background.share(self._load(request), "token check")
        return await background.join(self._loading[request], None)

    async def _load(self, request: tuple[str, int]) -> Principal:
        token, stage = request[0], "unverified"
        try:
            name = self._provider_of(token)
            claims, key = await self._registry.providers[name].verify_with_key(token)
            stage = name  # so that a flood of forged tokens cannot hide the warnings that matter
            if "cnf" in claims:
                message = "The token is bound to a key. The gateway takes only bearer tokens."
                raise Refusal(Reason.UNAUTHENTICATED, message)
            identity = replace(self._registry.identify(name, claims), signed_by=key.fingerprint)
            # The signature is left out, since one token can have several that are valid.
            key_id = KEY_ID_PREFIX + tokens.digest(token.rpartition(".")[0])[:16]
            expires_at = min(claims["exp"], _MAX_EXPIRY)
            load = partial(self._registry.principal, identity, key_id, expires_at)
            principal = await load() if token in self._principals else None
            if principal is None:
                await self._registry.admit(identity)
                principal = await load()
            if principal is None:
                raise database_unavailable("the agent was deleted while its token was checked")
            # If the version changed meanwhile, the token's key may have been withdrawn since.
            principal = replace(principal, version=request[1])
            self._remember(token, principal)
            return principal
        except Refusal as refusal:
            if not self._warnings.take(stage, _WARNINGS_PER_MINUTE, 60):
                logger.warning("Refused a JWT. %s", refusal.detail or refusal.message)
            raise
        finally:
            del self._loading[request]

    def _provider_of(self, token: str) -> str:
        from gateway.auth.federation.provider import read_unverified

        issuer = read_unverified(token)[1].get("iss")
        for name, provider in self._registry.providers.items():
            if name != SIGN_IN and issuer in provider.issuers:  # an ID token is no bearer token
                return name
        message = "The token is not valid: its issuer is not trusted. Ask the gateway's operator."
        detail = f"no [issuers] table has the issuer {quoted(issuer)!r}"
        raise Refusal(Reason.UNAUTHENTICATED, message, detail=detail)

    def _remember(self, token: str, principal: Principal) -> None:
        cached, now = self._principals, time.time()
        while cached and (
            len(cached) >= _MAX_CACHED or (next(iter(cached.values())).expires_at or 0) <= now
        ):
            cached.popitem(last=False)
        cached[token] = principal
