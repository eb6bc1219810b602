"""The routes that lead to the admin app, which is imported on its first request."""

from functools import cached_property

from starlette.convertors import PathConvertor, register_url_convertor
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send


class _AnyPath(PathConvertor):
    regex = "(?s:.*)"  # Starlette's pattern stops at a line break


def admin_routes() -> list[BaseRoute]:
    register_url_convertor("gateway_path", _AnyPath())  # the registry is shared with a host app
    app = _LazyAdminApp()
    return [Route(path, app) for path in ("/admin", "/admin/{rest:gateway_path}", "/metrics")]


class _LazyAdminApp:
    @cached_property
    def _app(self) -> ASGIApp:
        from gateway.console.app import create_admin_app

        return create_admin_app()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app({**scope, "path_params": {}}, receive, send)
