"""Checking the URL at which clients reach the gateway."""

import re

from pydantic import HttpUrl, ValidationError

# These characters need no escaping in a cookie's path, a header, a page or a shell.
_PATH = re.compile(r"(/[A-Za-z0-9._~-]+)*")


def check_public_url(text: str) -> str:
    """Return the URL as a browser would write it, with no slash at the end."""
    try:
        url = HttpUrl(text)
    except ValidationError:
        raise ValueError(
            "should look like https://gateway.example.com or https://example.com/gw"
        ) from None
    if (url.username, url.password, url.query, url.fragment) != (None,) * 4:
        raise ValueError("should have no user, password, query or fragment")
    if not re.fullmatch(r"[a-z0-9._-]+|\[[0-9a-f:]+\]", url.host or ""):
        raise ValueError("should name one host, with no wildcard")
    if not _PATH.fullmatch((url.path or "").rstrip("/")):
        raise ValueError("should have only letters, digits and . _ ~ - between the slashes")
    return str(url).rstrip("/")
