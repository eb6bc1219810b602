"""A legacy client with a modern upstream: `input_required` becomes requests to the client."""

import asyncio
from collections.abc import Mapping

from gateway.backends.mcp.compat import translate
from gateway.backends.mcp.errors import UpstreamError
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.core.call import MAX_ROUNDS
from gateway.core.tool import ToolFailure
from gateway.jsontext import JsonObject, as_object
from gateway.protocol.errors import quoted

_PAUSE_SECONDS = 0.1  # before a retry that the upstream wants with no input


async def request_in_rounds(
    session: UpstreamSession,
    method: str,
    params: JsonObject,
    channel: ClientChannel,
    headers: Mapping[str, str],
) -> JsonObject:
    """Repeat a request, with the client's responses, until the upstream needs no more input."""
    retry: JsonObject = {}
    for _ in range(MAX_ROUNDS):
        result = await session.request(method, params | retry, channel, headers)
        if result.get("resultType") != "input_required":
            return translate.result_for_legacy(result)
        channel.is_past_first_round = True
        retry = {"requestState": result["requestState"]} if "requestState" in result else {}
        if requests := as_object(result.get("inputRequests")):
            retry["inputResponses"] = {
                key: await _request_input(session, channel, as_object(request))
                for key, request in requests.items()
            }
        else:
            await asyncio.sleep(_PAUSE_SECONDS)
    raise UpstreamError(f"still wanted input after {MAX_ROUNDS} rounds")


async def _request_input(
    session: UpstreamSession, channel: ClientChannel, request: JsonObject
) -> object:
    method = str(request.get("method"))
    if not translate.supports_request(method, session.client_capabilities):
        raise ToolFailure(
            "tool_error", f"It needs {quoted(method)}, which this client does not offer."
        )
    params = translate.server_request_params(as_object(request.get("params")))
    response = await channel.request(method, params)
    if "result" not in response:
        reason = quoted(as_object(response.get("error")).get("message"))
        raise ToolFailure("tool_error", f"The client did not answer {method}: {reason}")
    return response["result"]
