"""Routing each message from an upstream. One with an ambiguous recipient is not forwarded."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from gateway import background
from gateway.backends.mcp.compat.translate import subscription_id, supports_request
from gateway.backends.mcp.errors import UpstreamError
from gateway.backends.mcp.sessions.client_channel import (
    CLIENT_TIMEOUT_SECONDS,
    ClientChannel,
    declined,
)
from gateway.backends.mcp.sessions.pending import PendingRequest
from gateway.backends.mcp.sessions.roots import RootsResponder
from gateway.backends.mcp.sessions.subscribers import Subscribers
from gateway.core.subscription import LIST_CHANGES
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import envelope
from gateway.protocol.envelope import RequestId
from gateway.protocol.errors import INTERNAL_ERROR

_RELATED_TASK = "io.modelcontextprotocol/related-task"
_MAX_SERVER_REQUESTS = 256
_CANCEL_GRACE_SECONDS = 10  # how long an upstream may go on with a cancelled request


class Router:
    """Passes a session's incoming messages to the pending request or client that each is for."""

    def __init__(
        self,
        capabilities: JsonObject,
        subscribers: Subscribers,
        reply: Callable[[JsonObject], Awaitable[None]],
        on_tools_changed: Callable[[], None],
        on_lost: Callable[[UpstreamError], None],
    ) -> None:
        self.pending_requests: dict[int, PendingRequest] = {}
        self.response_count = 0
        self.roots = RootsResponder(reply)
        self._capabilities = capabilities
        self._subscribers = subscribers
        self._reply = reply
        self._on_tools_changed = on_tools_changed
        self._on_lost = on_lost
        self._server_requests: dict[RequestId, tuple[asyncio.Task[None], ClientChannel | None]] = {}
        # For each client with a cancelled call, the time until which a message may be for it.
        self._cancelled_clients: dict[object, float] = {}

    def receive(self, message: JsonObject, size: int, pending: PendingRequest | None) -> bool:
        """Route a message, from `pending`'s stream if given. Return True for a response."""
        method = message.get("method")
        if method is None:
            return self._on_response(message, pending)
        if isinstance(method, str):
            request_id = envelope.id_of(message)
            if request_id is None:
                self._on_notification(method, message, size, pending)
            else:
                self._on_request(request_id, method, as_object(message.get("params")), pending)
        return False

    def connection_lost(self, error: UpstreamError) -> None:
        self._on_lost(error)

    def cancel(self, pending: PendingRequest) -> None:
        """Cancel the server requests of a call that has been cancelled."""
        if pending.channel is None or pending.channel.client is None:
            return
        now = time.monotonic()
        self._cancelled_clients = {
            client: until for client, until in self._cancelled_clients.items() if until > now
        }
        self._cancelled_clients[pending.channel.client] = now + _CANCEL_GRACE_SECONDS
        for task, channel in self._server_requests.values():
            if channel is pending.channel:
                task.cancel()

    def fail_all(self, error: UpstreamError) -> None:
        for pending in self.pending_requests.values():
            pending.settle(error)
        for task, _ in self._server_requests.values():
            task.cancel()

    def _pending(self, key: object) -> PendingRequest | None:
        if type(key) is str and key.isdecimal() and len(key) < 20:
            key = int(key)  # some servers return every id and progress token as a string
        return self.pending_requests.get(key) if type(key) is int else None

    def _on_response(self, message: JsonObject, stream_request: PendingRequest | None) -> bool:
        pending = self._pending(message.get("id"))
        if stream_request is not None:
            # A server that refuses a POST often does not repeat its id.
            pending = stream_request if pending is stream_request or "error" in message else None
        if pending is not None:
            self.response_count += 1
            pending.settle(message)
        return pending is not None

    def _on_notification(
        self, method: str, message: JsonObject, size: int, pending: PendingRequest | None
    ) -> None:
        params = as_object(message.get("params"))
        if method == "notifications/tools/list_changed":
            self._on_tools_changed()
        if method == "notifications/cancelled":
            self._on_cancellation(envelope.id_of({"id": params.get("requestId")}))
        elif method == "notifications/progress":
            self._notify(self._pending(params.get("progressToken")), message, size)
        elif (listen_id := subscription_id(params)) is not None:
            self._notify(pending or self._pending(listen_id), message, size)
        elif method in LIST_CHANGES or method == "notifications/resources/updated":
            notified = self._subscribers.publish_change(message, size)
            channel = self._channel_for(pending, params) if method in LIST_CHANGES else None
            if channel and channel.client not in notified:
                _notify_during_call(channel, message, size)
        elif channel := self._channel_for(pending, params):
            _notify_during_call(channel, message, size)
        else:
            self._subscribers.broadcast(message, size)

    def _on_cancellation(self, request_id: RequestId | None) -> None:
        if request_id is not None and (request := self._server_requests.pop(request_id, None)):
            request[0].cancel()
        elif (
            (pending := self._pending(request_id))
            and pending.channel
            and not pending.channel.client
        ):
            pending.settle({"result": {}})  # how a modern server may end a subscription

    def _on_request(
        self, request_id: RequestId, method: str, params: JsonObject, pending: PendingRequest | None
    ) -> None:
        if (
            len(self._server_requests) < _MAX_SERVER_REQUESTS
            and request_id not in self._server_requests
        ):
            channel = self._channel_for(pending, params)
            if channel is None and pending is None and not self._clients_in_flight():
                channel = self._subscribers.sole_channel()
            task = background.spawn(
                self._respond(request_id, method, params, channel), "server request"
            )
            self._server_requests[request_id] = task, channel

    async def _respond(
        self, request_id: RequestId, method: str, params: JsonObject, channel: ClientChannel | None
    ) -> None:
        response: JsonObject = {"error": {"code": INTERNAL_ERROR, "message": "The client is gone."}}
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(CLIENT_TIMEOUT_SECONDS):
                    response = await self._response(method, params, channel)
        finally:
            if self._server_requests.pop(request_id, None):  # unless the upstream cancelled it
                await self._reply({**response, "jsonrpc": "2.0", "id": request_id})

    async def _response(
        self, method: str, params: JsonObject, channel: ClientChannel | None
    ) -> JsonObject:
        if method == "ping":
            return {"result": {}}
        if not supports_request(method, self._capabilities):
            return declined("The client does not offer this method.")
        send = partial(_request_from, channel, method, params)
        return await (self.roots.respond(send) if method == "roots/list" else send())

    def _channel_for(
        self, pending: PendingRequest | None, params: JsonObject
    ) -> ClientChannel | None:
        """Return the channel of the only client that a message can be for."""
        if pending is not None and pending.channel is not None:
            return pending.channel
        # A task outlives its call, so the one client in flight need not be its owner.
        task_id = _task_id(params)
        if task_id is not None and self._subscribers.is_shared:
            channels = (pending.channel for pending in self.pending_requests.values())
            return next((one for one in channels if one and one.task_id == task_id), None)
        clients = self._clients_in_flight()
        return clients.popitem()[1] if len(clients) == 1 else None

    def _clients_in_flight(self) -> dict[object, ClientChannel | None]:
        now = time.monotonic()
        clients: dict[object, ClientChannel | None] = {
            client: None for client, until in self._cancelled_clients.items() if until > now
        }
        for pending in self.pending_requests.values():
            if pending.channel and pending.channel.client and not pending.answer.done():
                clients[pending.channel.client] = pending.channel
        return clients

    @staticmethod
    def _notify(pending: PendingRequest | None, message: JsonObject, size: int) -> None:
        if pending is not None and pending.channel is not None:
            pending.channel.notify(message, size)


def _notify_during_call(channel: ClientChannel, message: JsonObject, size: int) -> None:
    if message["method"] not in channel.era.excluded_notifications:
        channel.notify(message, size)


async def _request_from(
    channel: ClientChannel | None, method: str, params: JsonObject
) -> JsonObject:
    if channel is None:
        return declined("The gateway cannot tell which client this request is for.")
    return await channel.request(method, params)


def _task_id(params: JsonObject) -> object:
    related = as_object(as_object(params.get("_meta")).get(_RELATED_TASK))
    return related.get("taskId", params.get("taskId"))
