"""An authorization request: checking its parameters, and the URL that answers it."""

import re
from collections.abc import Container, Mapping

from msgspec import Struct
from msgspec.structs import replace

from gateway.auth.oauth.client_metadata import Client
from gateway.auth.oauth.errors import OAuthError
from gateway.auth.oauth.redirect_uris import choose_redirect_uri, with_query
from gateway.auth.oauth.resources import category_of

_S256_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")
_MAX_STATE_LENGTH = 2048


class AuthorizationRequest(Struct, frozen=True):
    """What a client asks a person to allow. Its redirect URI has been checked."""

    issuer: str
    client_id: str
    client_name: str
    client_secret_digest: str | None
    redirect_uri: str
    state: str | None
    code_challenge: str = ""
    category: str | None = None

    def response_url(self, fields: Mapping[str, str]) -> str:
        """`iss` lets the client tell which server answered (RFC 9207)."""
        state = {} if self.state is None else {"state": self.state}
        return with_query(self.redirect_uri, {**fields, **state, "iss": self.issuer})


def begin_request(client: Client, params: Mapping[str, str], issuer: str) -> AuthorizationRequest:
    """Check what is needed to answer at all. An error from here must never be redirected."""
    redirect_uri = choose_redirect_uri(client.redirect_uris, params.get("redirect_uri"))
    state = params.get("state")
    if len(state or "") > _MAX_STATE_LENGTH:
        raise OAuthError("invalid_request", f"The state is over {_MAX_STATE_LENGTH} characters.")
    return AuthorizationRequest(
        issuer, client.id, client.name, client.secret_digest, redirect_uri, state
    )


def complete_request(
    request: AuthorizationRequest, params: Mapping[str, str], categories: Container[str]
) -> AuthorizationRequest:
    """Check the other parameters. `scope` is ignored, since grants say what an agent may do."""
    if params.get("response_type") != "code":
        raise OAuthError("unsupported_response_type", "The response_type must be code.")
    challenge = params.get("code_challenge", "")
    if params.get("code_challenge_method") != "S256" or not _S256_CHALLENGE.fullmatch(challenge):
        raise OAuthError("invalid_request", "A PKCE code_challenge made with S256 is required.")
    category = category_of(params.get("resource"), request.issuer)
    if category is not None and category not in categories:
        raise OAuthError("invalid_target", "The resource names a category that does not exist.")
    return replace(request, code_challenge=challenge, category=category)
