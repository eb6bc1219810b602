"""Which redirect URIs a client may have, and when a request's matches one. These are pure."""

import re
from collections.abc import Iterable, Mapping
from ipaddress import ip_address
from urllib.parse import urlencode, urlsplit

from gateway.auth.oauth.errors import OAuthError

MAX_LENGTH = 512

# With no backslash, user or escaped host, a browser finds the host that the consent page shows.
_URI = re.compile(r"[a-z][a-z0-9+.-]*:/[A-Za-z0-9._~:/?\[\]@!$&'()*+,;=%-]*")
_AUTHORITY = re.compile(r"([A-Za-z0-9._-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?")
# A browser handles these itself, or opens a site for them, so they are no app's own scheme.
_BROWSER_SCHEMES = re.compile(
    "about|blob|content|data|file|filesystem|ftps?|intent|jar|javascript|vbscript|view-source|wss?"
    r"|.+-https?|firefox|googlechromes?|microsoft-edge|web\+.*"
)


def check_redirect_uri(uri: str) -> None:
    """Accept HTTPS, HTTP on the person's own machine, and an app's own scheme."""
    if len(uri) > MAX_LENGTH or not _URI.fullmatch(uri):
        raise _invalid(f"must be an absolute URI of up to {MAX_LENGTH} characters, with no #")
    scheme = uri.partition(":")[0]
    if _BROWSER_SCHEMES.fullmatch(scheme):
        raise _invalid(f"may not have the scheme {scheme}")
    try:
        authority = urlsplit(uri).netloc
    except ValueError:
        raise _invalid("must have a valid host") from None
    if scheme in ("http", "https") and not _AUTHORITY.fullmatch(authority):
        raise _invalid("must have a host, and no user or password")
    if scheme == "http" and not is_loopback(uri):
        raise _invalid("must use https, unless its host is localhost or a loopback address")


def choose_redirect_uri(registered: Iterable[str], requested: str | None) -> str:
    """Return the URI to redirect to. It is matched exactly, but for a loopback URI's port."""
    registered = list(registered)
    if requested is None and len(registered) != 1:
        raise _invalid("is required, since this client has several")
    chosen = registered[0] if requested is None else requested
    check_redirect_uri(chosen)
    if _without_loopback_port(chosen) not in map(_without_loopback_port, registered):
        raise _invalid("is not one that this client registered")
    return chosen


def is_loopback(uri: str) -> bool:
    """Return whether this is a web URL on the machine of whoever opens it."""
    try:
        parts = urlsplit(uri)
        host = parts.hostname or ""
        is_local = host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
    return is_local and parts.scheme in ("http", "https")


def destination(uri: str) -> str:
    """Return what a person should recognise in a checked URI: its host, or an app's whole URI."""
    parts = urlsplit(uri)
    return parts.netloc.lower() if parts.scheme in ("http", "https") else uri.partition("?")[0]


def with_query(uri: str, fields: Mapping[str, str]) -> str:
    return f"{uri}{'&' if '?' in uri else '?'}{urlencode(fields)}"


def _without_loopback_port(uri: str) -> str:
    if not is_loopback(uri):
        return uri
    return re.sub(r"^(\w+://[^/?]+?)(:[0-9]+)?(/|(?=\?)|$)", r"\1/", uri)


def _invalid(rule: str) -> OAuthError:
    return OAuthError("invalid_redirect_uri", f"The redirect URI {rule}.")
