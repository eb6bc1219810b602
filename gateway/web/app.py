"""The ASGI app: its route table and its lifespan."""

import asyncio
import gc
import signal
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from types import FrameType

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp

from gateway.runtime import Runtime
from gateway.web import health
from gateway.web.aggregate import AggregateMcp
from gateway.web.bodies import Bodies
from gateway.web.fast_path import FastPath
from gateway.web.guard import Guard, turned_away
from gateway.web.mcp import McpRoute
from gateway.web.metadata import CategoryIndex, CategoryMetadata
from gateway.web.plain import PlainCall, PlainList
from gateway.web.root import RootMcp, RootStatus
from gateway.web.run import RunIndex, RunRoute
from gateway.web.sessions import SessionRoute


def routes() -> list[BaseRoute]:
    """Matched in order, so the busiest comes first."""
    return [
        Route("/mcp/{category}", McpRoute(), methods=["POST"]),
        Route(
            "/mcp/{category}",
            SessionRoute(McpRoute(), CategoryMetadata()),
            methods=["GET", "DELETE"],
        ),
        Route("/mcp", AggregateMcp(), methods=["POST"]),
        Route("/mcp", SessionRoute(AggregateMcp(), CategoryIndex()), methods=["GET", "DELETE"]),
        Route("/", RootMcp(), methods=["POST"]),
        Route("/", SessionRoute(RootMcp(), RootStatus()), methods=["GET", "DELETE"]),
        Route("/tools/call", PlainCall(), methods=["POST"]),
        Route("/tools/list", PlainList(), methods=["POST"]),
        Route("/mcp/{category}/tools/call", PlainCall(), methods=["POST"]),
        Route("/mcp/{category}/tools/list", PlainList(), methods=["POST"]),
        Route("/run", RunRoute(), methods=["POST"]),
        Route("/run", RunIndex(), methods=["GET"]),
        Route("/health", health.health),
        Route("/ready", health.ready),
    ]


def create_app(
    open_runtime: Callable[[], AbstractAsyncContextManager[Runtime]],
    admin_routes: Sequence[BaseRoute],
) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, object]]:
        async with open_runtime() as runtime:
            _set_on_shutdown_signal(runtime.stopping)
            gc.freeze()  # or each full collection walks every loaded module, for some 50 ms
            gc.set_threshold(10_000)  # more than the calls in flight hold, which are no garbage
            yield {"runtime": runtime, "bodies": Bodies()}

    table = routes()
    assert isinstance(table[0], Route)
    app = Starlette(
        routes=[*table, *admin_routes],
        exception_handlers={HTTPException: _no_route},
        lifespan=lifespan,
    )
    app.router.redirect_slashes = False
    return Guard(FastPath(app, table[0]), never_shared=admin_routes)


async def _no_route(request: Request, failure: Exception) -> JSONResponse:
    assert isinstance(failure, HTTPException)
    message = f"{failure.detail}. GET /mcp lists the categories; POST /mcp/<category> calls one."
    body = turned_away(request.scope, failure.status_code, message)
    return JSONResponse(body, failure.status_code, failure.headers)


def _set_on_shutdown_signal(stopping: asyncio.Event) -> None:
    """ASGI reports a shutdown only after every request has ended, which a stream never does."""
    if threading.current_thread() is not threading.main_thread():
        return
    loop = asyncio.get_running_loop()
    servers_own = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def on_signal(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(stopping.set)
        if callable(handler := servers_own[signal.Signals(number)]):
            handler(number, frame)

    for number, handler in servers_own.items():
        if callable(handler):
            signal.signal(number, on_signal)
