"""An upstream of the modern era: `server/discover`, and requests that carry all of their state."""

import asyncio
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any

from gateway import background
from gateway.backends.mcp.compat.translate import supported_revisions
from gateway.backends.mcp.errors import RejectedError, UpstreamError
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.session import CLIENT_INFO, UpstreamSession
from gateway.backends.mcp.sessions.subscriptions import Subscriptions
from gateway.core.context import RequestContext
from gateway.core.subscription import TOOL_CHANGES, Subscription
from gateway.jsontext import JsonObject, as_object, without
from gateway.protocol import modern, revisions
from gateway.protocol.errors import RemoteError

_ACKNOWLEDGE_TIMEOUT_SECONDS = 2


class ModernSession(UpstreamSession):
    """A client of a modern upstream, which keeps no state between requests."""

    revision = revisions.MODERN
    announces_tools_since: float | None = None  # set by its subscriptions

    @property
    def may_have_state(self) -> bool:
        # A child process can keep some anyway, and so can a server that sets cookies.
        return super().may_have_state and (not self.is_http or self._transport.sends_cookies)

    @property
    def requires_param_headers(self) -> bool:
        return self.is_http

    def request(
        self,
        method: str,
        params: JsonObject,
        channel: ClientChannel | None = None,
        headers: Mapping[str, str] = {},
    ) -> Coroutine[Any, Any, JsonObject]:
        if self.is_http:
            headers = {**headers, **modern.request_headers(method, params)}
        return self._exchange(method, params, channel, headers)

    async def probe(self) -> None:
        await self.request("server/discover", {})

    async def set_log_level(self, level: str, params: JsonObject) -> JsonObject:
        return {}  # each request carries its own level

    async def enable_logs(self, level: str) -> None:
        """Do nothing, since each request carries its own level."""

    async def notify_roots_changed(self, message: JsonObject) -> None:
        """Do nothing, since the upstream asks for roots in each call that needs them."""

    def new_subscriptions(self) -> Subscriptions:
        return ModernSubscriptions(self)

    async def _handshake(self) -> None:
        discovery = background.share(self._discover(), "discovery")
        try:
            if not self.is_http:
                await self._raise_if_ignored(discovery)
            self.handshake_result = await background.join(discovery, None)
        finally:
            discovery.cancel()
        versions = self.handshake_result.get("supportedVersions")
        if not isinstance(versions, list) or revisions.MODERN not in versions:
            raise RejectedError(f"does not speak {revisions.MODERN}")

    async def _discover(self) -> JsonObject:
        try:
            return await self.request("server/discover", {})
        except RemoteError as remote:
            if revisions.MODERN not in supported_revisions(remote):
                raise
        return await self.request("server/discover", {})

    async def _raise_if_ignored(self, discovery: asyncio.Task[JsonObject]) -> None:
        """Use a ping to distinguish a slow start from a legacy server that ignores the request."""
        await asyncio.wait([discovery], timeout=2)
        if discovery.done():
            return
        ping = background.share(self.request("ping", {}), "ping")
        await asyncio.wait([discovery, ping], timeout=10, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([discovery], timeout=1)
        ping.cancel()
        if not discovery.done():
            raise RejectedError("ignored server/discover")

    def _request_meta(self, channel: ClientChannel | None) -> JsonObject:
        meta: JsonObject = {
            revisions.META_VERSION: revisions.MODERN,
            revisions.META_CAPABILITIES: self.client_capabilities,
            revisions.META_CLIENT: CLIENT_INFO,
        }
        if channel is not None and channel.log_level is not None:
            meta[revisions.META_LOG_LEVEL] = channel.log_level
        return meta

    def _cancels_by_notification(self, method: str) -> bool:
        return not self.is_http  # over HTTP, closing the request cancels it


class ModernSubscriptions(Subscriptions):
    """Subscriptions that each keep a `subscriptions/listen` request open."""

    def __init__(self, session: ModernSession) -> None:
        super().__init__()
        self._session = session
        self._listen_tasks: dict[Subscription, asyncio.Task[None]] = {}
        self._should_watch_tools = True

    async def watch_tools(self) -> None:
        announces = (self._session.server_capability("tools") or {}).get("listChanged")
        if not (announces and self._should_watch_tools):
            return
        self._should_watch_tools = False  # an upstream that declines is not asked again
        # It delivers nothing, since the router invalidates the tools on any such notification.
        subscription = Subscription(
            RequestContext("gateway", None), {TOOL_CHANGES: True}, lambda *_: None
        )

        def on_end(_: object) -> None:
            self.remove(subscription)
            self._session.announces_tools_since, self._should_watch_tools = None, True

        with suppress(RemoteError, UpstreamError, TimeoutError):
            async with asyncio.timeout(_ACKNOWLEDGE_TIMEOUT_SECONDS):
                honoured = await self.add(subscription)
            if honoured.get(TOOL_CHANGES):
                self._session.announces_tools_since = time.monotonic()
                self._listen_tasks[subscription].add_done_callback(on_end)
            else:
                self.remove(subscription)

    def remove(self, subscription: Subscription) -> None:
        if task := self._listen_tasks.pop(subscription, None):
            task.cancel()

    def close(self) -> None:
        for task in self._listen_tasks.values():
            task.cancel()

    async def _subscribe(self, subscription: Subscription) -> JsonObject:
        channel = _SubscriptionChannel(subscription)
        task = background.share(self._listen(channel), "upstream subscription")
        self._listen_tasks[subscription] = task
        either: list[asyncio.Future[Any]] = [task, channel.acknowledged]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if channel.acknowledged.done():
            task.add_done_callback(lambda _: subscription.ended.set())
            return channel.acknowledged.result()
        task.result()
        raise UpstreamError("ended a subscription before it began")

    async def _forward(self, method: str, params: JsonObject, channel: ClientChannel) -> JsonObject:
        return {}  # this era has no such methods

    async def _listen(self, channel: "_SubscriptionChannel") -> None:
        self.pending_requests += 1
        try:
            params = {"notifications": channel.subscription.wanted}
            await self._session.request("subscriptions/listen", params, channel)
        finally:
            self.pending_requests -= 1


class _SubscriptionChannel(ClientChannel):
    """Removes the upstream's subscription id from notifications. The client's is added later."""

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription.context)
        self.client = None  # this is not a call, so no untagged message is routed to it
        self.subscription = subscription
        self.acknowledged: asyncio.Future[JsonObject] = asyncio.Future()

    def notify(self, message: JsonObject, size: int) -> None:
        params = as_object(message.get("params"))
        if message["method"] == "notifications/subscriptions/acknowledged":
            if not self.acknowledged.done():
                self.acknowledged.set_result(as_object(params.get("notifications")))
            return
        meta = without(as_object(params.get("_meta")), revisions.META_SUBSCRIPTION)
        params = without(params, "_meta") | ({"_meta": meta} if meta else {})
        self.subscription.deliver(message | {"params": params}, size)
