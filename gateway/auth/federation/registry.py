"""One worker's identity providers, and the way from verified claims to a principal."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace
from sqlalchemy import select

from gateway import background
from gateway.auth.federation.identities import find_or_create_agent, identity_digest
from gateway.auth.federation.match import Match, match_claims
from gateway.auth.federation.principals import read_last_seen, read_principal
from gateway.config.federation import SIGN_IN, ProviderSection
from gateway.config.models import Settings
from gateway.core.principal import Identity, Principal
from gateway.jsontext import JsonObject
from gateway.protocol.errors import Reason, Refusal, database_unavailable, quoted
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.access_version import access_transaction
from gateway.storage.lease import TIMEOUT_SECONDS, Lease
from gateway.storage.tables import identities, roles

if TYPE_CHECKING:
    from gateway.auth.federation.provider import Provider

T = TypeVar("T")

logger = logging.getLogger("gateway.auth")

_NOT_ADMITTED = "This identity has no access to the gateway. Ask the gateway's operator for it."


class ProviderRegistry:
    """The configured providers by name. The one of `[sign_in]` is named `SIGN_IN`.

    A principal from here is valid under the lease like any other: when a rule changes, or a
    provider or a key is removed, the registry raises the access version.
    """

    def __init__(self, database: Database, lease: Lease) -> None:
        self.providers: dict[str, Provider] = {}
        self._database = database
        self._lease = lease
        self._missing_roles: set[tuple[str, str]] = set()
        self._roles_checked_under: int | None = None
        self._invalidation: asyncio.Task[None] | None = None
        self._must_invalidate = False

    async def configure(self, settings: Settings) -> None:
        """Apply settings that the catalog has accepted, at start-up or on a reload."""
        earlier = self.providers
        if settings.providers == {name: one.section for name, one in earlier.items()}:
            return
        from gateway.auth.federation.provider import Provider
        from gateway.auth.federation.validation import rule_warnings

        self.providers = {}
        for name, section in settings.providers.items():
            kept = earlier.get(name)
            if kept and kept.section.model_copy(update={"match": section.match}) == section:
                kept.section = section  # it keeps its keys, in case the provider is down
            else:
                label = "[sign_in]" if name == SIGN_IN else f"[issuers.{name}]"
                kept = Provider(label, section, settings.file.parent, self.invalidate)
            self.providers[name] = kept
        if earlier:
            self.invalidate()
        for name, provider in earlier.items():
            if self.providers.get(name) is not provider:
                await provider.close()
        for warning in rule_warnings(settings):
            logger.warning("%s", warning)
        with suppress(*DATABASE_ERRORS):  # the next principal's load tries again
            await self._report_missing_roles()

    def identify(self, name: str, claims: JsonObject) -> Identity:
        """Return whom a provider's verified claims are about, or raise a Refusal."""
        provider = self.providers.get(name)
        if provider is None:
            raise _provider_removed(name)
        claim = provider.section.subject_claim
        subject = claims.get(claim)
        if type(subject) not in (str, int) or subject == "":
            message = f"The token is not valid: it has no {claim} claim to say whose it is."
            raise Refusal(Reason.UNAUTHENTICATED, message, detail=f"{provider.label}: {message}")
        return Identity(name, provider.section.issuer, str(subject), claims)

    async def check_still_trusted(self, identity: Identity) -> None:
        """Raise a Refusal unless the JWT that an identity came from would be verified again."""
        self._section_of(identity)
        provider = self.providers[identity.provider]
        if not await provider.still_accepts(identity.claims, identity.signed_by):
            message = "The JWT that this sub-key comes from is no longer valid."
            raise Refusal(Reason.UNAUTHENTICATED, message)

    def match(self, identity: Identity) -> Match:
        """Apply the rules that are in force now. Raise a Refusal if none holds."""
        match = match_claims(self._section_of(identity), identity.claims)
        if match.failure:
            label = self.providers[identity.provider].label
            detail = f"{label}, subject {quoted(identity.subject)!r}: {match.failure}"
            raise Refusal(Reason.UNAUTHENTICATED, _NOT_ADMITTED, detail=detail)
        return match

    async def admit(self, identity: Identity) -> str:
        """Return the agent for claims that have just been verified, creating it if it is new.

        The claims become those last seen. Raises a Refusal, and stores nothing, if no rule holds.
        """
        matched = self.match(identity).roles
        section = self._section_of(identity)
        return await _in_time(find_or_create_agent(self._database, section, identity, matched))

    async def principal(
        self, identity: Identity, key_id: str | None, expires_at: float | None
    ) -> Principal | None:
        """Return an admitted identity's principal as it is now, or None if its agent is gone.

        It makes queries, so the caller caches the result while `IdentityCache.is_current`.
        Raises a Refusal if no rule holds any longer.
        """
        if not self._lease.is_valid():
            await self._lease.refresh()
        return await _in_time(self._read_principal(identity, key_id, expires_at))

    async def last_seen(self, agent: str) -> Principal | None:
        """Return an agent's principal as it last called. A new token changes it, so cache none."""
        if not self._lease.is_valid():
            await self._lease.refresh()
        return await _in_time(read_last_seen(self._database, agent, self._lease.version))

    async def close(self) -> None:
        await background.stop(self._invalidation)
        for provider in self.providers.values():
            await provider.close()

    def _section_of(self, identity: Identity) -> ProviderSection:
        provider = self.providers.get(identity.provider)
        if provider is None or provider.section.issuer != identity.issuer:
            raise _provider_removed(identity.provider)
        return provider.section

    async def _read_principal(
        self, identity: Identity, key_id: str | None, expires_at: float | None
    ) -> Principal | None:
        version = self._lease.version  # from before the rules and the rows are read
        matched = self.match(identity).roles
        digest = identity_digest(self._section_of(identity), identity.subject)
        async with self._database.priority_engine.connect() as connection:
            which = identities.c.digest == digest
            principal = await read_principal(connection, which, identity, matched, version)
        if self._roles_checked_under != version:
            self._roles_checked_under = version
            await self._report_missing_roles()
        return principal and replace(principal, key_id=key_id, expires_at=expires_at)

    async def _report_missing_roles(self) -> None:
        async with self._database.priority_engine.connect() as connection:
            existing = set(await connection.scalars(select(roles.c.name)))
        reported = self._missing_roles
        self._missing_roles = {
            (provider.label, role)
            for provider in self.providers.values()
            for rule in provider.section.match
            for role in set(rule.roles) - existing
        }
        for label, role in sorted(self._missing_roles - reported):
            logger.warning(
                "A match rule of %s names the role %r, which does not exist and so gives nothing. "
                "See: gateway role list",
                label,
                role,
            )

    def invalidate(self) -> None:
        """Have every cached principal and open stream checked again."""
        self._must_invalidate = True
        if self._invalidation is None or self._invalidation.done():
            self._invalidation = background.spawn(self._raise_version(), "access version raise")

    async def _raise_version(self) -> None:
        while self._must_invalidate:
            self._must_invalidate = False
            try:
                async with access_transaction(self._database, wait=False):
                    pass
            except DATABASE_ERRORS:
                self._must_invalidate = True
                await asyncio.sleep(1)


async def _in_time(queries: Coroutine[Any, Any, T]) -> T:
    try:
        return await background.run_shielded(queries, "identity lookup", TIMEOUT_SECONDS)
    except DATABASE_ERRORS:
        raise database_unavailable() from None


def _provider_removed(name: str) -> Refusal:
    detail = f"the provider {name} was removed, or has another issuer now"
    return Refusal(Reason.UNAUTHENTICATED, _NOT_ADMITTED, detail=detail)
