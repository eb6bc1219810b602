"""Tools over plain HTTP, for callers that do not speak JSON-RPC."""

from typing import Any

from starlette.types import Scope

from gateway.core import results
from gateway.core.context import RequestContext
from gateway.core.tool import ToolFailure
from gateway.jsontext import JsonObject, as_object
from gateway.locales import Locale
from gateway.protocol.errors import INVALID_PARAMS, Reason, Refusal, RemoteError, quoted
from gateway.runtime import Runtime
from gateway.web.exchange import Exchange
from gateway.web.route import AuthenticatedRoute, read_json

# Where a caller is told something other than the outcome that is logged.
_CODES = {Reason.UNAUTHENTICATED: "not_permitted", Reason.INVALID_PARAMS: "invalid_arguments"}


class PlainRoute(AuthenticatedRoute):
    entrance = "plain"
    method: str

    def category(self, scope: Scope, runtime: Runtime) -> str:
        return str(scope["path_params"].get("category", runtime.settings.default_category))

    async def refuse(
        self,
        runtime: Runtime,
        exchange: Exchange,
        context: RequestContext,
        refusal: Refusal,
        payload: Any,
    ) -> None:
        params, reason = as_object(payload), refusal.reason
        await runtime.pipeline.refuse(context, refusal, self.method, params)
        name = params.get("name")
        tool = quoted(name) if isinstance(name, str) else ""
        body = refused(_CODES.get(reason, reason.outcome), refusal.message, tool, context.locale)
        await exchange.respond(reason.plain_status, body, retry_after=refusal.retry_after)


class PlainList(PlainRoute):
    """POST /tools/list"""

    method = "tools/list"

    async def serve(self, runtime: Runtime, exchange: Exchange, context: RequestContext) -> None:
        context.revision = None
        endpoint = runtime.endpoint(context.category or "")
        await exchange.respond(200, await endpoint.list_tools(context))


class PlainCall(PlainRoute):
    """POST /tools/call"""

    method = "tools/call"

    async def serve(self, runtime: Runtime, exchange: Exchange, context: RequestContext) -> None:
        context.revision = None  # whatever a header says, this caller is no MCP client
        params, category = await read_json(runtime, exchange, context), context.category or ""
        if not isinstance(as_object(params).get("name"), str):
            message = 'Send an object with the tool\'s "name" and its "arguments".'
            raise Refusal(Reason.INVALID_PARAMS, message)
        backend = runtime.pipeline.admission.backend_for(context, category)
        try:
            answer = await runtime.pipeline.call_tool(context, category, params)
        except RemoteError as remote:
            await exchange.respond(*upstream_error(params["name"], remote))
            return
        body = _own(answer.result) if backend.wraps_results else answer.result
        await exchange.respond(422 if answer.outcome == "invalid_arguments" else 200, body)


def refused(code: str, message: str, tool: str = "", locale: Locale = "en") -> JsonObject:
    return _own(results.structured_failure(tool, ToolFailure(code, message), locale))


def _own(result: JsonObject) -> JsonObject:
    """The MCP result, whose text callers match, with `ok`, `tool` and the rest at the top."""
    return {**result["structuredContent"], **result}


def upstream_error(tool: str, remote: RemoteError) -> tuple[int, JsonObject]:
    is_callers = remote.code == INVALID_PARAMS
    status, code = (422, "invalid_arguments") if is_callers else (502, "upstream_error")
    failure = ToolFailure(code, str(remote), upstream=remote.error)
    return status, _own(results.structured_failure(tool, failure, "en"))
