"""Getting a server of either era to report the changes that clients of either era want."""

import asyncio
from contextlib import suppress
from typing import Any

from gateway import background
from gateway.backends.mcp.errors import UpstreamError
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.core.subscription import LIST_CHANGES, RESOURCE_UPDATES, Subscription
from gateway.jsontext import JsonObject, as_object, without
from gateway.protocol import revisions
from gateway.protocol.errors import Reason, Refusal, RemoteError


class Subscriptions:
    def __init__(self, link: UpstreamSession) -> None:
        self.streams: set[Subscription] = set()  # those whose clients hold a stream open
        self.pending_requests = 0  # the link's requests that only listen
        self._link = link
        self._listening: dict[Subscription, asyncio.Task[None]] = {}

    async def add(self, subscription: Subscription) -> JsonObject:
        """Returns the part of the filter that the server will honour."""
        try:
            if self._link.is_modern:
                return await self._listen(subscription)
            return await self._subscribe_all(subscription)
        except RemoteError:
            self.remove(subscription)
            if not subscription.is_session_stream:
                raise
            return {}  # the client never asked to listen, and has other uses for its stream
        except BaseException:
            self.remove(subscription)
            raise

    def remove(self, subscription: Subscription) -> None:
        if listening := self._listening.pop(subscription, None):
            listening.cancel()
        listeners = self._link.listeners
        if subscription in listeners.subscriptions:
            listeners.subscriptions.remove(subscription)
            unwanted = set(subscription.wanted.get(RESOURCE_UPDATES, ())) - listeners.uris()
            if unwanted and not self._link.is_modern:
                background.spawn(self._unsubscribe_all(unwanted), "unsubscribe")

    async def forward(self, method: str, params: JsonObject, audience: ClientChannel) -> JsonObject:
        """An older client's subscribe or unsubscribe, only for the server's word on it."""
        uri = params.get("uri")
        if not isinstance(uri, str):
            raise Refusal(Reason.INVALID_PARAMS, 'Invalid params: "uri" must be a string.')
        # If it is listened to, `remove` tells the server once the last listener has left.
        is_needed = method == "resources/unsubscribe" and uri in self._link.listeners.uris()
        if self._link.is_modern or is_needed:
            return {}
        return await self._link.request(method, params, audience)

    def end_streams(self) -> None:
        for subscription in self.streams:
            subscription.ended.set()

    def close(self) -> None:
        for listening in self._listening.values():
            listening.cancel()

    async def _subscribe_all(self, subscription: Subscription) -> JsonObject:
        link, wanted = self._link, subscription.wanted
        link.listeners.subscriptions.add(subscription)
        await link.begin_session()
        honoured: JsonObject = {
            field: True
            for method, field in LIST_CHANGES.items()
            if wanted.get(field) and (link.offers(method.split("/")[1]) or {}).get("listChanged")
        }
        if (link.offers("resources") or {}).get("subscribe"):
            for uri in wanted.get(RESOURCE_UPDATES, ()):
                with suppress(RemoteError):
                    await link.request("resources/subscribe", {"uri": uri})
                    honoured.setdefault(RESOURCE_UPDATES, []).append(uri)
        return honoured

    async def _unsubscribe_all(self, uris: set[str]) -> None:
        with suppress(RemoteError, UpstreamError, TimeoutError):
            async with asyncio.timeout(10):
                for uri in uris:
                    if uri not in self._link.listeners.uris():
                        await self._link.request("resources/unsubscribe", {"uri": uri})

    async def _listen(self, subscription: Subscription) -> JsonObject:
        relay = _Relay(subscription)
        listening = background.share(self._stay_listening(relay), "upstream subscription")
        self._listening[subscription] = listening
        either: list[asyncio.Future[Any]] = [listening, relay.acknowledged]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if relay.acknowledged.done():
            listening.add_done_callback(lambda _: subscription.ended.set())
            return relay.acknowledged.result()
        listening.result()
        raise UpstreamError("ended a subscription before it began")

    async def _stay_listening(self, relay: "_Relay") -> None:
        self.pending_requests += 1
        try:
            params = {"notifications": relay.subscription.wanted}
            await self._link.request("subscriptions/listen", params, relay)
        finally:
            self.pending_requests -= 1


class _Relay(ClientChannel):
    """Takes the server's subscription id off each notification. The client's own goes on later."""

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription.context)
        self.client = None  # it is no call, so nothing untagged is meant for it
        self.subscription = subscription
        self.acknowledged: asyncio.Future[JsonObject] = asyncio.Future()

    def tell(self, message: JsonObject, size: int) -> None:
        params = as_object(message.get("params"))
        if message["method"] == "notifications/subscriptions/acknowledged":
            if not self.acknowledged.done():
                self.acknowledged.set_result(as_object(params.get("notifications")))
            return
        meta = without(as_object(params.get("_meta")), revisions.META_SUBSCRIPTION)
        params = without(params, "_meta") | ({"_meta": meta} if meta else {})
        self.subscription.deliver(message | {"params": params}, size)
