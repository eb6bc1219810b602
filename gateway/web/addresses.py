"""The client's address and the gateway's own URL, as seen through any proxies."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from urllib.parse import quote, urlsplit

from starlette.requests import Request
from starlette.types import Scope


def client_address(scope: Scope, proxies: Sequence[IPv4Network | IPv6Network]) -> str:
    """Return the nearest address that is not a trusted proxy. Earlier hops can be forged."""
    address, port = scope.get("client") or ("unknown", None)
    forwarded = scope["gateway.headers"].get("x-forwarded-for", "")
    if not proxies:
        # The ASGI server may have swapped in a forwarded address, as uvicorn does for a local peer.
        is_forwarded = port == 0 or (forwarded and address in forwarded and f":{port}" in forwarded)
        return "unknown" if is_forwarded else str(address)
    hops = forwarded.split(",")
    nearest = parse_address(address)
    while hops and nearest is not None and any(nearest in network for network in proxies):
        further = parse_address(hops.pop())
        if further is None:
            break
        nearest = further
    return str(nearest or "unknown")


def public_url(request: Request) -> str:
    """Return the gateway's base URL with no final slash: the setting, or as this client sees it."""
    if configured := _configured_url(request):
        return configured
    # A client that lies about TLS harms only itself, so no proxy needs to be trusted for this.
    headers = request.headers
    hints = request.url.scheme, headers.get("origin", ""), headers.get("x-forwarded-proto", "")
    scheme = "https" if any(hint.startswith("https") for hint in hints) else "http"
    return f"{scheme}://{request.url.netloc}{path_prefix(request)}"


def path_prefix(request: Request) -> str:
    """Return the path of the gateway's base URL, or the empty string."""
    if configured := _configured_url(request):
        return urlsplit(configured).path
    return quote(request.scope.get("gateway.prefix", ""))


def _configured_url(request: Request) -> str | None:
    url: str | None = request.state.runtime.settings.public_url
    return url


def parse_address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(without_port(text.strip()).partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def without_port(host: str) -> str:
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return host.partition(":")[0] if host.count(":") == 1 else host
