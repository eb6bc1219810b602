"""MCP over Streamable HTTP."""

from starlette.types import Scope

from gateway.core.context import RequestContext
from gateway.runtime import Runtime
from gateway.server.endpoint import Endpoint
from gateway.server.sessions import continues_session
from gateway.web.exchange import Headers, HttpExchange
from gateway.web.route import AuthenticatedRoute, read_json


class McpRoute(AuthenticatedRoute):
    """Serves POST /mcp/<category>."""

    entrance = "mcp"
    takes_options = True

    def category(self, scope: Scope, runtime: Runtime) -> str | None:
        return str(scope["path_params"]["category"])

    def endpoint(self, runtime: Runtime, context: RequestContext) -> Endpoint:
        return runtime.endpoint(context.category or "")

    async def serve(
        self, runtime: Runtime, exchange: HttpExchange, context: RequestContext
    ) -> None:
        payload = await read_json(runtime, exchange, context)
        token = exchange.headers.get("mcp-session-id")
        if token and continues_session(context, payload):
            context.session = runtime.sessions.resume(context, token)
        context.stream = exchange
        response = await runtime.dispatcher.dispatch(
            context, self.endpoint(runtime, context), payload
        )
        headers: Headers = []
        if response.session is not None:
            token = runtime.sessions.token_for(context, response.session)
            headers.append((b"mcp-session-id", token.encode()))
        await exchange.respond(response.status, response.body, headers, response.retry_after)
