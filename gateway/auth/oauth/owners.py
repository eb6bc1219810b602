"""The resource owner: who gave consent, and what must stay true for that consent to hold."""

from dataclasses import dataclass, field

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
    sign_in_key: str | None = field(default=None, repr=False)  # see `sign_ins`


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
