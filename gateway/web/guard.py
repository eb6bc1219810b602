"""In front of every route: read the headers once, and keep web pages from borrowing a browser.

A page on any site can make its visitor's browser call this machine, either across origins or by
pointing its own host name at 127.0.0.1. The Origin and Host checks stop the two.
"""

from collections.abc import Sequence
from functools import lru_cache

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.backends.runs.messages import failure
from gateway.config import environment
from gateway.config.models import Http
from gateway.core.context import RequestContext
from gateway.jsontext import JsonObject
from gateway.protocol.envelope import RequestId, error_message, id_of, parse_partial
from gateway.protocol.errors import Reason, Refusal, quoted
from gateway.runtime import Runtime
from gateway.web import plain
from gateway.web.callers import address_of, parse_address, without_port
from gateway.web.exchange import Exchange

_EXPOSED = ["Idempotent-Replayed", "Mcp-Session-Id", "Retry-After", "X-Call-Id", "X-Call-Logged"]


class Guard:
    def __init__(self, app: ASGIApp, never_shared: Sequence[BaseRoute]) -> None:
        """No setting opens the routes in `never_shared` to another origin."""
        self._app = app
        self._never_shared = never_shared
        self._with_cors = CORSMiddleware(
            app,
            allow_origin_regex=".*",  # reached only by origins that are allowed
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=_EXPOSED,
        )
        # A listener on every address is reached over loopback by a proxy on the same machine.
        self._may_be_loopback = is_loopback(environment.listen_host())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = scope["gateway.headers"] = _read_headers(scope["headers"])
        if scope["path"].endswith("/"):
            scope["path"] = scope["path"].rstrip("/") or "/"
        http: Http = scope["state"]["runtime"].settings.http
        origin = headers.get("origin")
        problem = self._foreign_host(scope, headers.get("host"), http)
        app = self._app
        if origin is not None and problem is None:
            if any(route.matches(scope)[0] is not Match.NONE for route in self._never_shared):
                if origin.lower().partition("://")[2] != headers.get("host", "").lower():
                    problem = (
                        f"The origin {quoted(origin)} is not the console's own. "
                        "A proxy in front must pass the Host header on."
                    )
            elif origin.lower() in http.allowed_origins or "*" in http.allowed_origins:
                app = self._with_cors
            elif not _is_own_origin(origin.lower(), headers.get("host", "").lower()):
                problem = f"The origin {quoted(origin)} is not allowed: see http.allowed_origins."
        if problem is None:
            await app(scope, receive, send)
        else:
            await _refuse(Exchange(scope, receive, send), problem)

    def _foreign_host(self, scope: Scope, host: str | None, http: Http) -> str | None:
        if host is None or is_loopback(host) or "*" in http.allowed_hosts:
            return None
        on_loopback = self._may_be_loopback and is_loopback((scope.get("server") or [""])[0])
        if not on_loopback and not http.allowed_hosts:
            return None
        if {host.lower(), without_port(host.lower())} & set(http.allowed_hosts):
            return None
        # Probes come by address, which no web page can have made its own.
        if not on_loopback and parse_address(host) is not None:
            return None
        return f"The host {quoted(host)} is not allowed: see http.allowed_hosts."


async def _refuse(exchange: Exchange, problem: str) -> None:
    runtime: Runtime = exchange.scope["state"]["runtime"]
    context = RequestContext(
        "http",
        None,
        address=address_of(exchange.scope, runtime.settings.http.trusted_proxies),
        logged=exchange.logged,
        client=exchange.headers.get("user-agent"),
    )
    await runtime.pipeline.refuse(context, Refusal(Reason.FOREIGN_SITE, problem))
    request_id = id_of(parse_partial(await exchange.start_of_body()))
    await exchange.respond(403, turned_away(exchange.scope, 403, problem, request_id))


def turned_away(
    scope: Scope, status: int, message: str, request_id: RequestId | None = None
) -> JsonObject:
    """The body for a request that reaches no door, in the shape that its sender expects."""
    code = "not_permitted" if status == 403 else "bad_request"
    if scope["path"] == "/run":
        return failure(code, message)
    if scope["path"].endswith(("/tools/call", "/tools/list")):
        return plain.refused(code, message)
    return error_message(request_id, {"code": status, "message": message})


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    address = parse_address(host)
    return address.is_loopback if address else without_port(host).lower() == "localhost"


def _is_own_origin(origin: str, host: str) -> bool:
    scheme, _, place = origin.partition("://")
    return scheme in ("http", "https") and (
        place == host or (is_loopback(place) and is_loopback(host))
    )


def _read_headers(fields: Sequence[tuple[bytes, bytes]]) -> dict[str, str]:
    try:
        headers = {name.decode(): value.decode() for name, value in fields}
        if len(headers) == len(fields):
            return headers
    except UnicodeError:
        pass
    headers = {}
    for raw_name, raw_value in fields:
        name, value = _as_text(raw_name), _as_text(raw_value)
        # Joined as HTTP defines it, so that two keys or two hosts are never taken for one.
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _as_text(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeError:
        return raw.decode("latin-1")
