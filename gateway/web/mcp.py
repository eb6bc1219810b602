"""MCP over Streamable HTTP."""

from starlette.types import Scope

from gateway.core.context import RequestContext
from gateway.runtime import Runtime
from gateway.server.endpoint import Endpoint
from gateway.server.sessions import continues_session
from gateway.web.exchange import Exchange, Headers
from gateway.web.route import AuthenticatedRoute, read_json


class McpRoute(AuthenticatedRoute):
    """POST /mcp/<category>"""

    entrance = "mcp"

    def category(self, scope: Scope, runtime: Runtime) -> str | None:
        return str(scope["path_params"]["category"])

    def endpoint(self, runtime: Runtime, context: RequestContext) -> Endpoint:
        return runtime.endpoint(context.category or "")

    async def serve(self, runtime: Runtime, exchange: Exchange, context: RequestContext) -> None:
        payload = await read_json(runtime, exchange, context)
        token = exchange.headers.get("mcp-session-id")
        if token and continues_session(context, payload):
            context.session = runtime.sessions.resume(context, token)
        context.stream = exchange
        answered = await runtime.dispatcher.dispatch(
            context, self.endpoint(runtime, context), payload
        )
        headers: Headers = []
        if answered.session is not None:
            token = runtime.sessions.token_for(context, answered.session)
            headers.append((b"mcp-session-id", token.encode()))
        await exchange.respond(answered.status, answered.body, headers, answered.retry_after)
