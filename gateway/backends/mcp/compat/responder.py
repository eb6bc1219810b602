"""Answering a call in its client's era. Only a modern client can be answered `input_required`."""

from collections.abc import Mapping
from functools import partial

from gateway.backends.mcp.compat import suspended_call, translate
from gateway.backends.mcp.compat.legacy import LegacySession
from gateway.backends.mcp.relay import Relay
from gateway.backends.mcp.upstream import Upstream
from gateway.core.call import Answer, CheckedCall
from gateway.core.tool import StaleToolError, ToolFailure
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import revisions
from gateway.protocol.errors import RemoteError
from gateway.storage.mailbox import Mailbox


class Responder:
    """Relays a call, and turns the upstream's result or error into the client's answer."""

    def __init__(self, upstream: Upstream, relay: Relay, mailbox: Mailbox, *, roots: bool) -> None:
        self._upstream = upstream
        self._relay = relay
        self._mailbox = mailbox
        self._roots = roots

    async def respond(self, call: CheckedCall, headers: Mapping[str, str]) -> Answer:
        if call.context.revision != revisions.MODERN:
            return _final_answer(await self._relay.send(call, headers))
        try:
            if suspended_call.is_retry(call):
                answer = await suspended_call.resume(call, self._mailbox)
            elif _accepts_input_requests(call) and await self._has_legacy_session(call):
                send = partial(self._relay.send, call, headers)
                answer = await suspended_call.start(call, self._mailbox, send)
            else:
                return self._modern_answer(await self._relay.send(call, headers))
        except StaleToolError:
            raise
        except RemoteError as remote:
            modes = as_object(as_object(call.context.capabilities).get("elicitation"))
            if "url" in modes and (result := translate.url_elicitation_result(remote.error)):
                return Answer(result, "input_required", state={})
            raise RemoteError(translate.error_for_modern(remote.error)) from None
        return answer if answer.state else self._modern_answer(answer.result)

    async def _has_legacy_session(self, call: CheckedCall) -> bool:
        return isinstance(await self._upstream.session_for(call.context), LegacySession)

    def _modern_answer(self, result: JsonObject) -> Answer:
        if result.get("resultType") != "input_required":
            return _final_answer(result)
        requests = as_object(result.get("inputRequests")).values()
        if not self._roots and any(
            as_object(one).get("method") == "roots/list" for one in requests
        ):
            message = "It asked for roots, which pass only to an upstream with roots = true."
            raise ToolFailure("tool_error", message)
        state = {}
        if "requestState" in result:
            state[translate.STATE_UPSTREAM] = result["requestState"]
        return Answer(result, "input_required", state=state)


def _final_answer(result: JsonObject) -> Answer:
    return Answer(result, "tool_error" if result.get("isError") is True else "ok")


def _accepts_input_requests(call: CheckedCall) -> bool:
    capabilities = call.context.capabilities or {}
    return translate.takes_input(call.method) and translate.supports_any_request(capabilities)
