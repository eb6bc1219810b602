"""The issuer's URL, and the challenge that leads a client from a 401 to it."""

from urllib.parse import quote

from starlette.requests import Request
from starlette.types import Scope

from gateway.config.public_url import check_public_url
from gateway.web.addresses import path_prefix
from gateway.web.headers import credential_from

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
CONSOLE_SIGN_IN = "/oauth/console"
PREFIXES = "/oauth/", "/.well-known/"


def issuer_of(request: Request) -> str:
    """Return `public_url`, or else the URL that this request was sent to.

    A forged Host misleads only its sender, since no answer that holds this URL may be cached.
    Raises ValueError if the Host is not valid.
    """
    configured: str | None = request.state.runtime.settings.public_url
    if configured:
        return configured
    hints = request.scope["scheme"], request.headers.get("x-forwarded-proto", "")
    scheme = "https" if any(hint.startswith("https") for hint in hints) else "http"
    return check_public_url(f"{scheme}://{request.headers.get('host', '')}{path_prefix(request)}")


def challenge(scope: Scope) -> bytes:
    """Return the WWW-Authenticate header for a refused request to an agents' route."""
    if not scope["state"]["runtime"].settings.oauth_enabled:
        return b"Bearer"
    try:
        issuer = issuer_of(Request(scope))
    except ValueError:
        return b"Bearer"
    path = scope["path"].removesuffix("/tools/call").removesuffix("/tools/list")
    path = path if path.startswith(("/mcp", "/sse")) else ""
    error = 'error="invalid_token", ' if credential_from(scope["gateway.headers"]) else ""
    return f'Bearer {error}resource_metadata="{issuer}{RESOURCE_METADATA}{quote(path)}"'.encode()
