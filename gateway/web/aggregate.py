"""The aggregate endpoint: every category that a caller may use, as one MCP server."""

from starlette.types import Scope

from gateway.core.context import RequestContext
from gateway.runtime import Runtime
from gateway.server.endpoint import Endpoint
from gateway.web.mcp import McpRoute


class AggregateMcpRoute(McpRoute):
    """Serves POST /mcp."""

    def category(self, scope: Scope, runtime: Runtime) -> str | None:
        return None

    def endpoint(self, runtime: Runtime, context: RequestContext) -> Endpoint:
        return runtime.aggregate
