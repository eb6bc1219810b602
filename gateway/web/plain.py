"""Tools over plain HTTP, for callers that do not use JSON-RPC."""

from typing import Any

from starlette.types import Scope

from gateway.core import results
from gateway.core.context import RequestContext
from gateway.core.tool import ToolFailure
from gateway.jsontext import JsonObject, as_object
from gateway.locales import Locale
from gateway.protocol import field_names
from gateway.protocol.errors import INVALID_PARAMS, Reason, Refusal, RemoteError, quoted
from gateway.runtime import Runtime
from gateway.web.exchange import HttpExchange
from gateway.web.route import AuthenticatedRoute, read_json

# The error codes that differ from the logged outcome.
_CODES = {Reason.UNAUTHENTICATED: "not_permitted", Reason.INVALID_PARAMS: "invalid_arguments"}


class PlainRoute(AuthenticatedRoute):
    """The base of the plain HTTP routes, whose refusals have the shape of a failed tool result."""

    entrance = "plain"
    method: str

    def category(self, scope: Scope, runtime: Runtime) -> str:
        return str(scope["path_params"].get("category", runtime.settings.default_category))

    async def refuse(
        self,
        runtime: Runtime,
        exchange: HttpExchange,
        context: RequestContext,
        refusal: Refusal,
        payload: Any,
    ) -> None:
        params, reason = as_object(payload), refusal.reason
        await runtime.pipeline.record_refusal(context, refusal, self.method, params)
        name = params.get("name")
        tool = quoted(name) if isinstance(name, str) else ""
        body = refusal_body(
            _CODES.get(reason, reason.outcome), refusal.message, tool, context.locale
        )
        await exchange.respond(reason.plain_status, body, retry_after=refusal.retry_after)


class PlainListRoute(PlainRoute):
    """Serves POST /tools/list."""

    method = "tools/list"

    async def serve(
        self, runtime: Runtime, exchange: HttpExchange, context: RequestContext
    ) -> None:
        context.revision = None
        endpoint = runtime.endpoint(context.category or "")
        await exchange.respond(200, await endpoint.list_tools(context))


class PlainCallRoute(PlainRoute):
    """Serves POST /tools/call."""

    method = "tools/call"

    async def serve(
        self, runtime: Runtime, exchange: HttpExchange, context: RequestContext
    ) -> None:
        context.revision = None  # this is not an MCP client, whatever its headers declare
        params, category = await read_json(runtime, exchange, context), context.category or ""
        field_names.check_params(self.method, as_object(params))
        if not isinstance(as_object(params).get("name"), str):
            message = 'Send an object with the tool\'s "name" and its "arguments".'
            raise Refusal(Reason.INVALID_PARAMS, message)
        backend = runtime.pipeline.admission.backend_for(context, category)
        try:
            answer = await runtime.pipeline.call_tool(context, category, params)
        except RemoteError as remote:
            await exchange.respond(*upstream_error(params["name"], remote))
            return
        body = _flatten(answer.result) if backend.wraps_results else answer.result
        await exchange.respond(422 if answer.outcome == "invalid_arguments" else 200, body)


def refusal_body(code: str, message: str, tool: str = "", locale: Locale = "en") -> JsonObject:
    return _flatten(results.structured_failure(tool, ToolFailure(code, message), locale))


def _flatten(result: JsonObject) -> JsonObject:
    """Return the MCP result, whose text callers match, with its structured fields at the top."""
    return {**result["structuredContent"], **result}


def upstream_error(tool: str, remote: RemoteError) -> tuple[int, JsonObject]:
    is_client_error = remote.code == INVALID_PARAMS
    status, code = (422, "invalid_arguments") if is_client_error else (502, "upstream_error")
    failure = ToolFailure(code, str(remote), upstream=remote.error)
    return status, _flatten(results.structured_failure(tool, failure, "en"))
