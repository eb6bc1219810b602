"""Checking the Host and Origin headers of every request, and CORS.

A page on any site can make its visitor's browser call this machine, by a cross-origin request or
by DNS rebinding. The Origin check stops the first, and the Host check the second.

A listener that other machines reach cannot know its own names unless they are configured. It then
refuses only what a rebound page can do. Such a page has no key, admin token or console cookie, so
that is a browser's request with no key to the agents' routes.
"""

import re
from collections.abc import Awaitable, Mapping, Sequence
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.config import environment
from gateway.config.models import Http, Settings
from gateway.core.context import RequestContext
from gateway.protocol.envelope import id_of, parse_partial
from gateway.protocol.errors import Reason, Refusal, quoted
from gateway.runtime import Runtime
from gateway.web.addresses import client_address, parse_address, without_port
from gateway.web.errors import error_body
from gateway.web.exchange import HttpExchange
from gateway.web.headers import credential_from

_PROBE_PATHS = ("/health", "/ready")  # a host's probe sends a name of its own
_BROWSER_ENGINE = re.compile("AppleWebKit/|Gecko/")
_EXPOSED_HEADERS = [
    "Idempotent-Replayed",
    "Mcp-Session-Id",
    "Retry-After",
    "WWW-Authenticate",
    "X-Call-Id",
    "X-Call-Logged",
]


class HostOriginMiddleware:
    """Refuses a request whose Host or Origin is not allowed."""

    def __init__(
        self,
        app: ASGIApp,
        same_origin_routes: Sequence[BaseRoute],
        any_origin_routes: Sequence[BaseRoute] = (),
    ) -> None:
        """No setting opens `same_origin_routes` to another origin, or closes the others to one."""
        self._any_origin_routes = any_origin_routes
        self._app = app
        self._same_origin_routes = same_origin_routes
        self._with_cors = CORSMiddleware(
            app,
            allow_origin_regex=".*",  # reached only by origins that are allowed
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=_EXPOSED_HEADERS,
        )
        # A listener on every address is reached over loopback by a proxy on the same machine.
        self._may_be_loopback = is_loopback(environment.listen_host())

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        headers = scope["gateway.headers"]
        settings: Settings = scope["state"]["runtime"].settings
        http = settings.http
        origin = headers.get("origin")
        problem = self._host_problem(scope, headers.get("host"), http)
        public_host, public_origin = _host_and_origin(settings.public_url)
        if problem is not None and without_port(headers["host"].lower()) == public_host:
            problem = None
        app = self._app
        if origin is not None and problem is None:
            if self._is_admin_route(scope):
                is_own = origin.lower().partition("://")[2] == headers.get("host", "").lower()
                if not is_own and origin != public_origin:
                    problem = (
                        f"The origin {quoted(origin)} is not the console's own. "
                        "A proxy in front must pass the Host header on, or public_url must be set."
                    )
            elif (
                origin.lower() in http.allowed_origins
                or "*" in http.allowed_origins
                or _matches(self._any_origin_routes, scope)
            ):
                app = self._with_cors
            elif origin != public_origin and not _is_same_origin(
                origin.lower(), headers.get("host", "").lower()
            ):
                problem = f"The origin {quoted(origin)} is not allowed: see http.allowed_origins."
        if problem is None:
            return app(scope, receive, send)
        return _refuse(HttpExchange(scope, receive, send), problem)

    def _host_problem(self, scope: Scope, host: str | None, http: Http) -> str | None:
        if host is None or is_loopback(host) or "*" in http.allowed_hosts:
            return None
        if scope["path"] in _PROBE_PATHS:
            return None
        on_loopback = self._may_be_loopback and is_loopback((scope.get("server") or [""])[0])
        if not on_loopback and not http.allowed_hosts and not self._may_be_rebound(scope, http):
            return None
        if {host.lower(), without_port(host.lower())} & set(http.allowed_hosts):
            return None
        # Probes use an IP address, which DNS rebinding cannot produce.
        if not on_loopback and parse_address(host) is not None:
            return None
        return f"The host {quoted(host)} is not allowed: see http.allowed_hosts."

    def _may_be_rebound(self, scope: Scope, http: Http) -> bool:
        headers = scope["gateway.headers"]
        # Every route refuses a key that is not valid, so a page gains nothing by inventing one.
        if credential_from(headers) or "*" in http.allowed_origins:
            return False
        if (origin := headers.get("origin", "").lower()) in http.allowed_origins:
            return False
        is_page = _is_same_origin(origin, headers["host"].lower()) if origin else _is_page(headers)
        is_open = _matches(self._any_origin_routes, scope)
        return is_page and not is_open and not self._is_admin_route(scope)

    def _is_admin_route(self, scope: Scope) -> bool:
        return _matches(self._same_origin_routes, scope)


def _matches(routes: Sequence[BaseRoute], scope: Scope) -> bool:
    return any(route.matches(scope)[0] is not Match.NONE for route in routes)


def _is_page(headers: Mapping[str, str]) -> bool:
    """Return whether a request with no Origin may be a page's GET to its own origin."""
    # Not Sec-Fetch-Mode, which Node.js sends too.
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Browsers send no Sec-Fetch-* over plain HTTP, which is where rebinding works.
    return "referer" in headers or bool(_BROWSER_ENGINE.search(headers.get("user-agent", "")))


async def _refuse(exchange: HttpExchange, problem: str) -> None:
    runtime: Runtime = exchange.scope["state"]["runtime"]
    context = RequestContext(
        "http",
        None,
        address=client_address(exchange.scope, runtime.settings.http.trusted_proxies),
        logged=exchange.logged,
        client=exchange.headers.get("user-agent"),
    )
    await runtime.pipeline.record_refusal(context, Refusal(Reason.FOREIGN_SITE, problem))
    request_id = id_of(parse_partial(await exchange.read_body_prefix()))
    await exchange.respond(403, error_body(exchange.scope["path"], 403, problem, request_id))


@lru_cache(maxsize=16)
def _host_and_origin(url: str | None) -> tuple[str | None, str | None]:
    if url is None:
        return None, None
    parts = urlsplit(url)
    return parts.hostname, f"{parts.scheme}://{parts.netloc}"


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    address = parse_address(host)
    return address.is_loopback if address else without_port(host).lower() == "localhost"


def _is_same_origin(origin: str, host: str) -> bool:
    scheme, _, authority = origin.partition("://")
    return scheme in ("http", "https") and (
        authority == host or (is_loopback(authority) and is_loopback(host))
    )
