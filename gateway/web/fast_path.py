"""A bypass of Starlette for the route that carries nearly every call."""

from collections.abc import Awaitable

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send


class FastPath:
    """Calls one route directly. It handles its own exceptions, so it needs no middleware."""

    def __init__(self, app: ASGIApp, route: Route) -> None:
        self._app = app
        self._endpoint = route.app
        self._methods = route.methods or ()
        self._match = route.path_regex.match

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["method"] in self._methods and (found := self._match(scope["path"])):
            scope["path_params"] = found.groupdict()
            return self._endpoint(scope, receive, send)
        return self._app(scope, receive, send)
