"""An older client with a 2026-07-28 server: `input_required` becomes requests to the client."""

import asyncio
from collections.abc import Mapping

from gateway.backends.mcp.compat import translate
from gateway.backends.mcp.errors import UpstreamError
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.core.tool import ToolFailure
from gateway.jsontext import JsonObject, as_object
from gateway.protocol.errors import quoted

_MAX_ROUNDS = 50
_PAUSE_SECONDS = 0.1  # before a retry that the server wants with no questions


async def request_in_rounds(
    link: UpstreamSession,
    method: str,
    params: JsonObject,
    audience: ClientChannel,
    headers: Mapping[str, str],
) -> JsonObject:
    retry: JsonObject = {}
    for _ in range(_MAX_ROUNDS):
        result = await link.request(method, params | retry, audience, headers)
        if result.get("resultType") != "input_required":
            return translate.result_for_legacy(result)
        retry = {"requestState": result["requestState"]} if "requestState" in result else {}
        if questions := as_object(result.get("inputRequests")):
            retry["inputResponses"] = {
                key: await _answer(link, audience, as_object(question))
                for key, question in questions.items()
            }
        else:
            await asyncio.sleep(_PAUSE_SECONDS)
    raise UpstreamError(f"still wanted input after {_MAX_ROUNDS} rounds")


async def _answer(link: UpstreamSession, audience: ClientChannel, question: JsonObject) -> object:
    method = str(question.get("method"))
    if not translate.may_ask(method, link.capabilities):
        raise ToolFailure(
            "tool_error", f"It needs {quoted(method)}, which this client does not offer."
        )
    params = translate.question_for_legacy(as_object(question.get("params")))
    response = await audience.ask(method, params)
    if "result" not in response:
        why = quoted(as_object(response.get("error")).get("message"))
        raise ToolFailure("tool_error", f"The client did not answer {method}: {why}")
    return response["result"]
