"""The root: a status for GET, and the default category's MCP server for POST."""

from starlette.types import Scope

from gateway.core.context import RequestContext
from gateway.runtime import Runtime
from gateway.server.endpoint import CategoryEndpoint, Endpoint
from gateway.web.exchange import HttpExchange
from gateway.web.mcp import McpRoute
from gateway.web.route import AuthenticatedRoute


class RootStatusRoute(AuthenticatedRoute):
    """Serves GET /."""

    entrance = "metadata"

    async def serve(
        self, runtime: Runtime, exchange: HttpExchange, context: RequestContext
    ) -> None:
        await exchange.respond(200, {"status": "ok", "server": runtime.settings.name})


class RootMcpRoute(McpRoute):
    """Serves POST /."""

    def category(self, scope: Scope, runtime: Runtime) -> str | None:
        return runtime.settings.default_category

    def endpoint(self, runtime: Runtime, context: RequestContext) -> Endpoint:
        return CategoryEndpoint(runtime.pipeline, context.category or "", runtime.settings.name)
