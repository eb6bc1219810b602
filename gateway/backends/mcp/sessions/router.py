"""Deciding whom each message from a server is for. One that fits two clients goes to neither."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from gateway import background
from gateway.backends.mcp.compat.translate import may_ask
from gateway.backends.mcp.errors import UpstreamError
from gateway.backends.mcp.sessions.client_channel import PERSON_SECONDS, ClientChannel, declined
from gateway.backends.mcp.sessions.pending import PendingRequest
from gateway.backends.mcp.sessions.roots import MissedRoots
from gateway.backends.mcp.sessions.subscribers import Subscribers
from gateway.core.subscription import LIST_CHANGES
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import envelope, revisions
from gateway.protocol.envelope import RequestId
from gateway.protocol.errors import INTERNAL_ERROR

_RETIRED_NOTIFICATIONS = ("notifications/elicitation/complete", "notifications/tasks/status")
_RELATED_TASK = "io.modelcontextprotocol/related-task"
_MAX_QUESTIONS = 256
_ECHO_SECONDS = 10  # how long a server may go on with a request that was given up


class Router:
    def __init__(
        self,
        capabilities: JsonObject,
        listeners: Subscribers,
        reply: Callable[[JsonObject], Awaitable[None]],
        on_tools_changed: Callable[[], None],
        on_lost: Callable[[UpstreamError], None],
    ) -> None:
        self.pending_requests: dict[int, PendingRequest] = {}
        self.answers = 0  # how many it has ever given
        self._on_lost = on_lost
        self.roots = MissedRoots(reply)
        self._capabilities = capabilities
        self._listeners = listeners
        self._reply = reply
        self._on_tools_changed = on_tools_changed
        self._questions: dict[RequestId, tuple[asyncio.Task[None], ClientChannel | None]] = {}
        self._given_up: dict[object, float] = {}  # client -> until when it may still be meant

    def receive(self, message: JsonObject, size: int, pending: PendingRequest | None) -> bool:
        method = message.get("method")
        if method is None:
            return self._take_answer(message, pending)
        if isinstance(method, str):
            request_id = envelope.id_of(message)
            if request_id is None:
                self._take_notification(method, message, size, pending)
            else:
                self._take_request(request_id, method, as_object(message.get("params")), pending)
        return False

    def connection_lost(self, error: UpstreamError) -> None:
        self._on_lost(error)

    def give_up(self, pending: PendingRequest) -> None:
        if pending.audience is None or pending.audience.client is None:
            return
        now = time.monotonic()
        self._given_up = {client: until for client, until in self._given_up.items() if until > now}
        self._given_up[pending.audience.client] = now + _ECHO_SECONDS
        for task, audience in self._questions.values():
            if audience is pending.audience:
                task.cancel()

    def end(self, fault: UpstreamError) -> None:
        for pending in self.pending_requests.values():
            pending.settle(fault)
        for task, _ in self._questions.values():
            task.cancel()

    def _pending(self, key: object) -> PendingRequest | None:
        return self.pending_requests.get(key) if type(key) is int else None

    def _take_answer(self, message: JsonObject, own: PendingRequest | None) -> bool:
        pending = self._pending(message.get("id"))
        if own is not None:
            # A server that refuses a POST often does not repeat its id.
            pending = own if pending is own or "error" in message else None
        if pending is not None:
            self.answers += 1
            pending.settle(message)
        return pending is not None

    def _take_notification(
        self, method: str, message: JsonObject, size: int, pending: PendingRequest | None
    ) -> None:
        params = as_object(message.get("params"))
        if method == "notifications/tools/list_changed":
            self._on_tools_changed()
        if method == "notifications/cancelled":
            self._take_cancellation(envelope.id_of({"id": params.get("requestId")}))
        elif method == "notifications/progress":
            self._tell(self._pending(params.get("progressToken")), message, size)
        elif (tag := as_object(params.get("_meta")).get(revisions.META_SUBSCRIPTION)) is not None:
            self._tell(pending or self._pending(tag), message, size)
        elif method in LIST_CHANGES or method == "notifications/resources/updated":
            told = self._listeners.announce(message, size)
            audience = self._audience(pending, params) if method in LIST_CHANGES else None
            if audience and not audience.is_modern and audience.client not in told:
                audience.tell(message, size)
        elif audience := self._audience(pending, params):
            if not (audience.is_modern and method in _RETIRED_NOTIFICATIONS):
                audience.tell(message, size)
        else:
            self._listeners.overhear(message, size)

    def _take_cancellation(self, request_id: RequestId | None) -> None:
        if request_id is not None and (question := self._questions.pop(request_id, None)):
            question[0].cancel()
        elif (
            (pending := self._pending(request_id))
            and pending.audience
            and not pending.audience.client
        ):
            pending.settle({"result": {}})  # how a 2026-07-28 server may end a subscription

    def _take_request(
        self, request_id: RequestId, method: str, params: JsonObject, pending: PendingRequest | None
    ) -> None:
        if len(self._questions) < _MAX_QUESTIONS and request_id not in self._questions:
            audience = self._audience(pending, params)
            if audience is None and pending is None and not self._clients_in_flight():
                audience = self._listeners.only_audience()
            task = background.spawn(self._answer(request_id, method, params, audience), "question")
            self._questions[request_id] = task, audience

    async def _answer(
        self, request_id: RequestId, method: str, params: JsonObject, audience: ClientChannel | None
    ) -> None:
        response: JsonObject = {"error": {"code": INTERNAL_ERROR, "message": "The client is gone."}}
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(PERSON_SECONDS):
                    response = await self._response(method, params, audience)
        finally:
            if self._questions.pop(request_id, None):  # unless the server withdrew it
                await self._reply({**response, "jsonrpc": "2.0", "id": request_id})

    async def _response(
        self, method: str, params: JsonObject, audience: ClientChannel | None
    ) -> JsonObject:
        if method == "ping":
            return {"result": {}}
        if not may_ask(method, self._capabilities):
            return declined("The client does not offer this method.")
        ask = partial(_ask, audience, method, params)
        return await (self.roots.answer(ask) if method == "roots/list" else ask())

    def _audience(self, pending: PendingRequest | None, params: JsonObject) -> ClientChannel | None:
        if pending is not None and pending.audience is not None:
            return pending.audience
        # A task runs on after its call, so the one client in flight need not be its owner.
        task_id = _task_in(params)
        if task_id is not None and self._listeners.is_shared:
            audiences = (pending.audience for pending in self.pending_requests.values())
            return next((one for one in audiences if one and one.task_id == task_id), None)
        clients = self._clients_in_flight()
        return clients.popitem()[1] if len(clients) == 1 else None

    def _clients_in_flight(self) -> dict[object, ClientChannel | None]:
        now = time.monotonic()
        clients: dict[object, ClientChannel | None] = {
            client: None for client, until in self._given_up.items() if until > now
        }
        for pending in self.pending_requests.values():
            if pending.audience and pending.audience.client and not pending.answer.done():
                clients[pending.audience.client] = pending.audience
        return clients

    @staticmethod
    def _tell(pending: PendingRequest | None, message: JsonObject, size: int) -> None:
        if pending is not None and pending.audience is not None:
            pending.audience.tell(message, size)


async def _ask(audience: ClientChannel | None, method: str, params: JsonObject) -> JsonObject:
    if audience is None:
        return declined("The gateway cannot tell which client this request is for.")
    return await audience.ask(method, params)


def _task_in(params: JsonObject) -> object:
    related = as_object(as_object(params.get("_meta")).get(_RELATED_TASK))
    return related.get("taskId", params.get("taskId"))
