"""A way round Starlette for the route that carries nearly every call."""

from collections.abc import Awaitable

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send


class FastPath:
    """Skips the layers that turn exceptions into pages. A door has no use for them."""

    def __init__(self, app: ASGIApp, route: Route) -> None:
        self._app = app
        self._door = route.app
        self._methods = route.methods or ()
        self._match = route.path_regex.match

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        is_plain = scope.get("method") in self._methods and not scope.get("root_path")
        if is_plain and (found := self._match(scope["path"])):
            scope["path_params"] = found.groupdict()
            return self._door(scope, receive, send)
        return self._app(scope, receive, send)
