"""The ASGI app: its route table and its lifespan."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cached_property
from typing import cast
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway import background
from gateway.core.memory_budget import MemoryBudget
from gateway.runtime import Runtime
from gateway.web import health, process
from gateway.web.aggregate import AggregateMcpRoute
from gateway.web.body_reader import BodyReader
from gateway.web.errors import error_body
from gateway.web.fast_path import FastPath
from gateway.web.headers import decode_headers
from gateway.web.host_origin import HostOriginMiddleware
from gateway.web.keys import IssueSubKeyRoute, RevokeSubKeyRoute
from gateway.web.mcp import McpRoute
from gateway.web.memory_reclaimer import MemoryReclaimer
from gateway.web.metadata import CategoryIndexRoute, CategoryMetadataRoute
from gateway.web.oauth.paths import PREFIXES as OAUTH_PREFIXES
from gateway.web.plain import PlainCallRoute, PlainListRoute
from gateway.web.root import RootMcpRoute, RootStatusRoute
from gateway.web.run import RunIndexRoute, RunRoute
from gateway.web.server_shutdown import set_when_uvicorn_stops
from gateway.web.sessions import SessionRoute
from gateway.web.sse import SseRoute

logger = logging.getLogger("gateway.web")

_NOT_RUNNING = (
    "The gateway's lifespan is not running. Pass it to the app that mounts the gateway, as in "
    "FastAPI(lifespan=gateway.lifespan), or enter `async with gateway.lifespan(app)` in that "
    "app's own lifespan. The ASGI server must have lifespan events on."
)


def routes() -> list[BaseRoute]:
    """Return the agents' routes. They are matched in order, so the busiest comes first."""
    return [
        Route("/mcp/{category}", McpRoute(), methods=["POST"]),
        Route(
            "/mcp/{category}",
            SessionRoute(McpRoute(), CategoryMetadataRoute()),
            methods=["GET", "DELETE"],
        ),
        Route("/mcp", AggregateMcpRoute(), methods=["POST"]),
        Route(
            "/mcp",
            SessionRoute(AggregateMcpRoute(), CategoryIndexRoute()),
            methods=["GET", "DELETE"],
        ),
        Route("/", RootMcpRoute(), methods=["POST"]),
        Route("/", SessionRoute(RootMcpRoute(), RootStatusRoute()), methods=["GET", "DELETE"]),
        Route("/tools/call", PlainCallRoute(), methods=["POST"]),
        Route("/tools/list", PlainListRoute(), methods=["POST"]),
        Route("/mcp/{category}/tools/call", PlainCallRoute(), methods=["POST"]),
        Route("/mcp/{category}/tools/list", PlainListRoute(), methods=["POST"]),
        Route("/sse", SseRoute(), methods=["GET", "POST"]),
        Route("/mcp/{category}/sse", SseRoute(), methods=["GET", "POST"]),
        Route("/run", RunRoute(), methods=["POST"]),
        Route("/run", RunIndexRoute(), methods=["GET"]),
        Route("/keys", IssueSubKeyRoute(), methods=["POST"]),
        Route("/keys/{key_id}", RevokeSubKeyRoute(), methods=["DELETE"]),
        Route("/health", health.health),
        Route("/ready", health.ready),
    ]


class GatewayApp:
    """The gateway as an ASGI app, which serves requests while its lifespan runs."""

    def __init__(
        self,
        open_runtime: Callable[[], AbstractAsyncContextManager[Runtime]],
        admin_routes: Sequence[BaseRoute],
        *,
        owns_process: bool,
    ) -> None:
        """Only an app that `owns_process` handles signals and controls the garbage collector."""
        self._open_runtime = open_runtime
        self._owns_process = owns_process
        self._state: dict[str, object] | None = None  # set while the lifespan runs
        self._has_logged_not_running = False
        table = routes()
        assert isinstance(table[0], Route)
        self._starlette = Starlette(
            routes=[*table, *admin_routes],
            exception_handlers={HTTPException: _no_route},
            lifespan=self.lifespan,
        )
        self._starlette.router.redirect_slashes = False
        self._http = HostOriginMiddleware(FastPath(self._starlette, table[0]), admin_routes)

    @property
    def runtime(self) -> Runtime:
        """The worker's parts, while the lifespan runs. For the gateway's own server."""
        assert self._state is not None
        return cast(Runtime, self._state["runtime"])

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Start the gateway, and stop it on exit. `app` is what Starlette passes, and is unused."""
        if self._state is not None:
            raise RuntimeError("This gateway's lifespan is already running.")
        async with self._open_runtime() as runtime:
            runtime.catalog.warm_up()
            watcher = reclaimer = None
            if self._owns_process:
                process.set_on_shutdown_signal(runtime.stopping)
                process.tune_garbage_collector()
                reclaimer = MemoryReclaimer()
            else:
                watcher = background.spawn(set_when_uvicorn_stops(runtime.stopping), "shutdown")
            self._state = {
                "runtime": runtime,
                "body_reader": BodyReader(reclaimer),
                "answer_budget": MemoryBudget(),
                "reclaimer": reclaimer,
            }
            try:
                yield
            finally:
                self._state = None
                runtime.stopping.set()
                await background.stop(watcher)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._owns_process:
            scope = {**scope, "path_params": {}}  # the host's middleware still reads its own
        if scope["type"] != "http":
            await self._starlette(scope, receive, send)
            return
        if scope.get("root_path"):
            _strip_prefix(scope)
        if scope["path"].endswith("/"):
            scope["path"] = scope["path"].rstrip("/") or "/"
        if self._state is None:
            await self._not_running(scope["path"])(scope, receive, send)
            return
        settings = self.runtime.settings
        if settings.public_url:
            self._strip_public_path(scope, urlsplit(settings.public_url).path)
        scope["state"] = self._state.copy()
        scope["gateway.headers"] = decode_headers(scope["headers"])
        if settings.oauth_enabled and scope["path"].startswith(OAUTH_PREFIXES):
            await self._oauth(scope, receive, send)
        else:
            await self._http(scope, receive, send)

    @cached_property
    def _oauth(self) -> ASGIApp:
        from gateway.web.oauth.app import create_oauth_app  # late, since OAuth is off by default

        return create_oauth_app()

    def _strip_public_path(self, scope: Scope, prefix: str) -> None:
        """Serve a request from which no proxy has removed the path of `public_url`."""
        if not prefix or not f"{scope['path']}/".startswith(f"{prefix}/"):
            return
        # Under a prefix such as /mcp, a path that is a route as it stands was stripped already.
        if all(route.matches(scope)[0] is Match.NONE for route in self._starlette.routes):
            scope["path"] = scope["path"].removeprefix(prefix) or "/"

    def _not_running(self, path: str) -> JSONResponse:
        if not self._has_logged_not_running:
            self._has_logged_not_running = True
            logger.error(_NOT_RUNNING)
        return JSONResponse(error_body(path, 503, _NOT_RUNNING), 503)


def _strip_prefix(scope: Scope) -> None:
    """Make the path relative to the mount point, so that all later code sees the same paths."""
    path, root_path = scope["path"], scope["root_path"]
    # With FastAPI(root_path=...), a proxy has removed the host's part of the prefix already.
    for prefix in (root_path, root_path.removeprefix(scope.get("app_root_path", ""))):
        if f"{path}/".startswith(f"{prefix}/"):
            scope["path"] = path.removeprefix(prefix) or "/"
            break
    scope["gateway.prefix"], scope["root_path"] = root_path, ""


async def _no_route(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}. GET /mcp lists the categories; POST /mcp/<category> calls one."
    body = error_body(request.scope["path"], error.status_code, message)
    return JSONResponse(body, error.status_code, error.headers)
