"""Translating requests and results between a client's era and an upstream's.

Elicitation, sampling and roots across eras are in `legacy_client_input` for a legacy client, and
in `suspended_call` for a modern one.
"""

from collections.abc import Awaitable, Mapping

from gateway.backends.mcp.compat import translate
from gateway.backends.mcp.compat.legacy_client_input import request_in_rounds
from gateway.backends.mcp.compat.modern import ModernSession
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.core.call import CheckedCall
from gateway.core.context import RequestContext
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import revisions


class Bridge:
    """The translation between a client of one era and an upstream of the same or the other."""

    def __init__(self, *, modern_client: bool, modern_upstream: bool) -> None:
        self._modern_client = modern_client
        self._modern_upstream = modern_upstream
        self._same_era = modern_client == modern_upstream
        self._downgrades = modern_upstream and not modern_client
        self.supports_tasks = self._same_era  # the two eras' tasks are incompatible

    def server_capabilities(self, session: UpstreamSession) -> JsonObject:
        """Return the part of the upstream's capabilities to declare to the client."""
        declared = as_object(session.handshake_result.get("capabilities"))
        return translate.server_capabilities(declared, same_era=self._same_era)

    def request_params(self, call: CheckedCall, *, roots: bool) -> JsonObject:
        """Return a copy of the call's params that is fit to send upstream."""
        params = translate.request_params(
            call.params, modern=self._modern_upstream, same_era=self._same_era, roots=roots
        )
        if self._modern_upstream and call.state and translate.STATE_UPSTREAM in call.state:
            params["requestState"] = call.state[translate.STATE_UPSTREAM]
        return params

    async def apply_log_level(
        self, call: CheckedCall, session: UpstreamSession, channel: ClientChannel
    ) -> None:
        """Choose the log messages that the client receives during a call.

        A modern client receives none unless it asks. A legacy client receives all until it asks.
        """
        if self._modern_client:
            channel.log_level = translate.requested_log_level(call.params)
            if channel.log_level:
                await session.enable_logs(channel.log_level)
        elif call.context.stream:
            channel.log_level = session.subscribers.level_of(call.context)

    def request_with_input(
        self,
        session: UpstreamSession,
        method: str,
        params: JsonObject,
        channel: ClientChannel,
        headers: Mapping[str, str],
    ) -> Awaitable[JsonObject]:
        """Send a request for which the upstream may need input, and return the client's result."""
        if self._downgrades:
            return request_in_rounds(session, method, params, channel, headers)
        return session.request(method, params, channel, headers)

    def result(self, result: JsonObject) -> JsonObject:
        """Return an upstream's result in the form that the client accepts."""
        return translate.result_for_legacy(result) if self._downgrades else result

    def tool_list(self, definitions: list[JsonObject], other_fields: JsonObject) -> JsonObject:
        """Return a tools/list result in the form that the client accepts."""
        if self._downgrades:
            definitions = list(map(translate.tool_for_legacy, definitions))
        return self.result(other_fields) | {"tools": definitions}


_BRIDGES = {
    (client, upstream): Bridge(modern_client=client, modern_upstream=upstream)
    for client in (False, True)
    for upstream in (False, True)
}


def bridge_for(context: RequestContext, session: UpstreamSession) -> Bridge:
    return _BRIDGES[context.revision == revisions.MODERN, type(session) is ModernSession]
