"""The resource owner: who gave consent, and what must stay true for that consent to hold."""

from dataclasses import dataclass
from typing import Protocol

from gateway.auth import tokens
from gateway.auth.identity_cache import IdentityCache
from gateway.auth.oauth.errors import OAuthError
from gateway.core.principal import Principal


@dataclass(frozen=True, slots=True)
class ResourceOwner:
    """The agent that a client will act as, with either the key or the sign-in that proved it."""

    agent: str
    key_id: str | None = None
    sign_in_id: str | None = None


class SignIns(Protocol):
    """Vouches for owners who signed in at an identity provider."""

    async def principal(self, agent: str, sign_in_id: str) -> Principal | None:
        """Return the person with their claims and roles, or None if the sign-in has ended.

        It is asked on every call, so it must cache, and return one object until that changes.
        """

    async def recheck(self, sign_in_id: str) -> bool:
        """Return whether the sign-in still holds. If not, the client's authorization is revoked.

        It is asked before each refresh. If it cannot tell, it raises OAuthError with
        `temporarily_unavailable`, and the refresh token stays valid.
        """


async def principal_of_key(identities: IdentityCache, key: str, address: str) -> Principal:
    """Return whose agent key this is, or raise an error that tells a person what to do."""
    if not key.startswith(tokens.AGENT_KEY_PREFIX):
        message = "That is not an agent key, which starts with gwk_. A sub-key or a token cannot "
        raise OAuthError("access_denied", message + "connect a client.", 403)
    principal = await identities.by_key(key, address)
    if principal is None:
        raise OAuthError("access_denied", "This key is not valid. Check that it is whole.", 403)
    if principal.rejection or principal.has_expired:
        cause = principal.rejection or "The agent key has expired."
        raise OAuthError("access_denied", f"{cause} Ask the gateway's operator.", 403)
    return principal
