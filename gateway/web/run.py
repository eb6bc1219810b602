"""POST /run runs an agent, and GET /run lists them."""

from typing import Any

from starlette.types import Scope

from gateway.backends.runs import messages
from gateway.backends.runs.backend import RUN
from gateway.core.context import RequestContext
from gateway.jsontext import JsonObject
from gateway.protocol.errors import Reason, Refusal, quoted
from gateway.runtime import Runtime
from gateway.web.exchange import HttpExchange
from gateway.web.route import AuthenticatedRoute, read_json

_EXAMPLE = '{"context": {"triggered_by": "me", "agent_name": "ceo_agent", "payload": {}}}'


class _RunRouteBase(AuthenticatedRoute):
    entrance = RUN

    async def refuse(
        self,
        runtime: Runtime,
        exchange: HttpExchange,
        context: RequestContext,
        refusal: Refusal,
        payload: Any,
    ) -> None:
        await runtime.pipeline.record_refusal(context, refusal, "tools/call", _as_call(payload))
        reason = refusal.reason
        body = messages.failure(reason.outcome, _refusal_message(refusal, payload))
        status = 422 if reason.plain_status == 400 else reason.plain_status
        await exchange.respond(status, body, retry_after=refusal.retry_after)


class RunRoute(_RunRouteBase):
    """Serves POST /run."""

    def category(self, scope: Scope, runtime: Runtime) -> str | None:
        return RUN

    async def serve(
        self, runtime: Runtime, exchange: HttpExchange, context: RequestContext
    ) -> None:
        body = await read_json(runtime, exchange, context)
        if messages.agent_name_in(body) is None:
            raise messages.invalid_request(f"'context.agent_name' must be a string: {_EXAMPLE}")
        answer = (await runtime.pipeline.call_tool(context, RUN, _as_call(body))).result
        is_replayed = "run_id" in answer and answer["run_id"] not in context.logged.call_ids
        await exchange.respond(200, answer, [(b"idempotent-replayed", b"true")] * is_replayed)


class RunIndexRoute(_RunRouteBase):
    """Serves GET /run."""

    async def serve(
        self, runtime: Runtime, exchange: HttpExchange, context: RequestContext
    ) -> None:
        agents = await runtime.catalog.backends[RUN].tools(None)
        await exchange.respond(200, {"agents": [agent.definition for agent in agents.values()]})


def _as_call(body: Any) -> JsonObject:
    return {"name": messages.agent_name_in(body), "arguments": body}


def _refusal_message(refusal: Refusal, body: Any) -> str:
    if refusal.reason is Reason.FORBIDDEN:
        name = quoted(messages.agent_name_in(body) or "<agent_name>")
        return f"Agent not permitted to run this agent: it needs the grant {RUN}/{name}"
    if refusal.reason is Reason.UNKNOWN_TOOL:
        return refusal.message.replace("tool", "agent", 1)
    return refusal.message
