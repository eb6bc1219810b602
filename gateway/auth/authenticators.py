"""Turning a request's credential into a principal, by a chain of authenticators."""

import time
from collections.abc import Sequence
from typing import Protocol

from gateway.auth import tokens
from gateway.auth.federation.authenticator import JwtAuthenticator
from gateway.auth.identity_cache import IdentityCache
from gateway.core.context import RequestContext
from gateway.core.principal import Principal
from gateway.protocol.errors import Reason, Refusal


class Authenticator(Protocol):
    """Recognises one kind of credential."""

    async def authenticate(self, context: RequestContext) -> Principal | None:
        """Return the caller, or None to leave the request to the next authenticator.

        A credential that is recognised and no longer valid gives a principal with a `rejection`,
        so that the call log can say whose it was.
        """


class ActingAsAuthenticator:
    """For the calls that the gateway makes in an agent's name: runs, replays, the playground."""

    def __init__(self, identities: IdentityCache) -> None:
        self._identities = identities

    async def authenticate(self, context: RequestContext) -> Principal | None:
        if context.acting_as is None:
            return None
        return await self._identities.by_name(context.acting_as)


class AgentKeyAuthenticator:
    """For agent keys, and for the sub-keys that are cached."""

    def __init__(self, identities: IdentityCache) -> None:
        self._identities = identities

    async def authenticate(self, context: RequestContext) -> Principal | None:
        key = context.credential
        if key is None:
            return None
        return self._identities.cached(key) or await self._identities.by_key(key, context.address)


class SubKeyAuthenticator:
    """For sub-keys, and for the calls that an operator replays or explains under one."""

    def __init__(self, identities: IdentityCache) -> None:
        self._identities = identities

    async def authenticate(self, context: RequestContext) -> Principal | None:
        digest = context.sub_key_digest or tokens.digest_of(
            context.credential or "", tokens.SUB_KEY_PREFIX
        )
        if digest is None:
            return None
        if not self._identities.sub_keys.is_enabled:
            raise Refusal(Reason.UNAUTHENTICATED, "Sub-keys are switched off (sub_keys.enabled).")
        if principal := await self._identities.by_sub_key(digest, context.address):
            return principal
        # Not None, or the next authenticator would give a replay all of its agent's grants.
        raise Refusal(Reason.UNAUTHENTICATED, "The sub-key is not valid. It may have expired.")


def default_authenticators(identities: IdentityCache) -> list[Authenticator]:
    kinds = JwtAuthenticator, AgentKeyAuthenticator, SubKeyAuthenticator, ActingAsAuthenticator
    return [kind(identities) for kind in kinds]


class AuthenticatorChain:
    """Asks each authenticator in turn. A credential that none of them recognises is refused."""

    def __init__(self, identities: IdentityCache, authenticators: Sequence[Authenticator]) -> None:
        self._identities = identities
        self._authenticators = authenticators

    def is_current(self, context: RequestContext) -> bool:
        """Whether `authenticate` has accepted the context's principal, and would again."""
        principal = context.principal
        is_accepted = principal.agent is not None and not principal.rejection
        return is_accepted and self._identities.is_current(principal)

    async def authenticate(self, context: RequestContext) -> None:
        """Set the context's principal as it is now. It is cheap to repeat after a wait."""
        if self.is_current(context) or (context.credential is None and context.acting_as is None):
            return
        for authenticator in self._authenticators:
            if principal := await authenticator.authenticate(context):
                break
        else:
            raise Refusal(Reason.UNAUTHENTICATED, "The agent key is not valid.")
        if context.principal.unique_name not in (None, principal.unique_name):
            raise Refusal(Reason.UNAUTHENTICATED, "The agent was deleted.")  # and its name reused
        context.principal = principal  # even if it is refused, so that the log names it
        if principal.rejection:
            raise Refusal(Reason.UNAUTHENTICATED, principal.rejection)
        if principal.expires_at is not None and principal.expires_at <= time.time():
            kind = "sub-key" if principal.sub_key else "agent key"
            raise Refusal(Reason.UNAUTHENTICATED, f"The {kind} has expired.")

    async def until_stale(self, context: RequestContext) -> None:
        """Return when the caller's credential or grants may have changed."""
        await self._identities.until_stale(context.principal)
