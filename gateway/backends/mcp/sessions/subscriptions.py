"""Subscribing to an upstream's change notifications on behalf of clients."""

from abc import ABC, abstractmethod

from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.core.subscription import Subscription
from gateway.jsontext import JsonObject
from gateway.protocol.errors import Reason, Refusal, RemoteError


class Subscriptions(ABC):
    """Clients' subscriptions on one upstream session. `compat` has a subclass for each era."""

    def __init__(self) -> None:
        self.streams: set[Subscription] = set()  # the ones whose client has a stream open
        self.pending_requests = 0  # how many of the session's requests are subscriptions

    async def add(self, subscription: Subscription) -> JsonObject:
        """Subscribe, and return the part of the filter that the upstream will honour."""
        try:
            return await self._subscribe(subscription)
        except RemoteError:
            self.remove(subscription)
            if not subscription.is_session_stream:
                raise
            return {}  # the client never asked to subscribe, and has other uses for its stream
        except BaseException:
            self.remove(subscription)
            raise

    @abstractmethod
    def remove(self, subscription: Subscription) -> None:
        """Unsubscribe, even if `add` did not finish."""

    async def forward(self, method: str, params: JsonObject, channel: ClientChannel) -> JsonObject:
        """Forward `resources/subscribe` or `resources/unsubscribe`, only to get its response."""
        if not isinstance(params.get("uri"), str):
            raise Refusal(Reason.INVALID_PARAMS, 'Invalid params: "uri" must be a string.')
        return await self._forward(method, params, channel)

    async def watch_tools(self) -> None:  # noqa: B027
        """Subscribe the gateway itself to tool changes, in an era that sends none otherwise."""

    def end_streams(self) -> None:
        for subscription in self.streams:
            subscription.ended.set()

    def close(self) -> None:  # noqa: B027 - not every era has background tasks
        """Stop any background tasks, because the session is closing."""

    @abstractmethod
    async def _subscribe(self, subscription: Subscription) -> JsonObject: ...

    @abstractmethod
    async def _forward(
        self, method: str, params: JsonObject, channel: ClientChannel
    ) -> JsonObject: ...
