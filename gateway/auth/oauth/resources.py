"""What a resource indicator (RFC 8707) names: one category, or the whole gateway."""

import re
from urllib.parse import urlsplit

from gateway.auth.oauth.errors import OAuthError

MCP_PATH = re.compile(r"(?:/mcp(?:/(?P<category>[A-Za-z0-9_-]+)(?:/sse)?)?|/sse)?")

_DEFAULT_PORTS = {"http": 80, "https": 443}


def category_of(resource: str | None, issuer: str) -> str | None:
    """Return the category that a token is bound to, or None for all that its agent may use.

    Clients add a slash or a query, cut the path off, or send no resource. Any other server's URL
    is refused, since that server would receive the token.
    """
    if resource is None:
        return None
    try:
        is_own = _origin(resource) == _origin(issuer)
    except ValueError:
        is_own = False
    if is_own:
        path, prefix = urlsplit(resource).path.rstrip("/"), urlsplit(issuer).path
        if not path:
            return None
        if path.startswith(prefix) and (found := MCP_PATH.fullmatch(path.removeprefix(prefix))):
            return found["category"]
    message = f"The resource is not an MCP endpoint of {issuer}. If that is not the gateway's "
    raise OAuthError("invalid_target", message + "address, its operator must set public_url.")


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise ValueError("parsers disagree about the host of such a URL")
    return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)
