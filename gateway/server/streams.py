"""Long-lived streams: `subscriptions/listen`, and the GET stream of a legacy session."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from gateway import background
from gateway.core.context import RequestContext, ResponseStream, Session
from gateway.core.outbox import Outbox
from gateway.core.subscription import (
    LIST_CHANGES,
    RESOURCE_UPDATES,
    TASK_UPDATES,
    Subscription,
    stream_address,
)
from gateway.jsontext import JsonObject, as_object
from gateway.pipeline import Pipeline
from gateway.protocol import envelope, revisions
from gateway.protocol.envelope import Request
from gateway.protocol.errors import Reason, Refusal
from gateway.server.endpoint import Endpoint
from gateway.server.replica_protocol import END_STREAM, LIVENESS_CHECK
from gateway.server.resubscribe import keep_subscribed
from gateway.storage.mailbox import Mailbox

_MAX_SUBSCRIPTIONS = 1000


class Streams:
    """Serves the streams on which clients receive notifications outside their calls."""

    def __init__(self, pipeline: Pipeline, mailbox: Mailbox, stopping: asyncio.Event) -> None:
        self._pipeline = pipeline
        self._mailbox = mailbox
        self._stopping = stopping

    async def listen(
        self, context: RequestContext, endpoint: Endpoint, request: Request
    ) -> JsonObject:
        stream = context.stream
        if stream is None or not stream.can_stream:
            message = "Invalid request: subscriptions/listen needs Accept: text/event-stream."
            raise Refusal(Reason.INVALID_REQUEST, message)
        tag: JsonObject = {revisions.META_SUBSCRIPTION: request.id}
        acknowledged = asyncio.Event()

        async def send_tagged(message: JsonObject) -> None:
            params = as_object(message.get("params"))
            meta = as_object(params.get("_meta")) | tag
            await stream.send(message | {"params": params | {"_meta": meta}})

        async def send_after_acknowledgement(message: JsonObject) -> None:
            await acknowledged.wait()
            await send_tagged(message)

        outbox = Outbox(send_after_acknowledgement)
        wanted = _read_filter(request.params.get("notifications"))
        subscription = Subscription(context, wanted, outbox.put, is_requested=True)
        try:
            async with endpoint.listen(subscription) as accepted:
                method = "notifications/subscriptions/acknowledged"
                await send_tagged(
                    envelope.notification_message(method, {"notifications": accepted})
                )
                acknowledged.set()
                await background.first(
                    subscription.ended.wait(), self._until_closed(context, stream)
                )
        finally:
            outbox.close()
        return {"_meta": tag}

    async def serve_session(
        self,
        context: RequestContext,
        endpoint: Endpoint,
        on_open: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        """Send a session's messages that belong to no call, until the stream must end."""
        assert context.session is not None
        assert context.stream is not None
        outbox, address = Outbox(context.stream.send), stream_address(context.session.id)
        ended = asyncio.Event()

        def receive(message: JsonObject) -> None:
            if message == END_STREAM:
                ended.set()
            elif LIVENESS_CHECK in message:
                background.spawn(
                    self._mailbox.post(message[LIVENESS_CHECK], message), "liveness reply"
                )
            else:
                outbox.put(message)

        self._mailbox.deliver_locally(address, END_STREAM)  # a session has one such stream
        self._mailbox.subscribe(address, receive)
        try:
            if on_open is not None:
                await on_open()
            closed = self._until_closed(context, context.stream)
            # Clients seldom reopen this stream, so it outlives an upstream's restart or reload.
            relay = partial(_relay_changes, context, endpoint, outbox)
            await background.first(keep_subscribed(relay, min_delay=0.5), closed, ended.wait())
        finally:
            self._mailbox.unsubscribe(address, receive)
            outbox.close()

    async def end_session(self, session: Session) -> None:
        await self._mailbox.post(stream_address(session.id), END_STREAM, once=True)

    async def _until_closed(self, context: RequestContext, stream: ResponseStream) -> None:
        with suppress(Refusal):
            watching = self._pipeline.until_grants_change(context)
            await background.first(watching, stream.closed(), self._stopping.wait())


async def _relay_changes(
    context: RequestContext, endpoint: Endpoint, outbox: Outbox, is_retry: bool
) -> None:
    """Relay list changes until the subscription ends. A retry reports every list as changed."""
    wanted = dict.fromkeys(LIST_CHANGES.values(), True)
    subscription = Subscription(context, wanted, outbox.put, is_session_stream=True)
    async with endpoint.listen(subscription) as accepted:
        for method, field in LIST_CHANGES.items():
            if is_retry and accepted.get(field):
                outbox.put(envelope.notification_message(method))
        await subscription.ended.wait()


def _read_filter(sent: object) -> JsonObject:
    if not isinstance(sent, dict):
        raise Refusal(Reason.INVALID_PARAMS, 'Invalid params: "notifications" must be an object.')
    wanted: JsonObject = {field: True for field in LIST_CHANGES.values() if sent.get(field) is True}
    for field in (RESOURCE_UPDATES, TASK_UPDATES):
        names = sent.get(field) or []
        is_valid = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if not is_valid or len(names) > _MAX_SUBSCRIPTIONS:
            message = f'Invalid params: "{field}" must list at most {_MAX_SUBSCRIPTIONS} strings.'
            raise Refusal(Reason.INVALID_PARAMS, message)
        if names:
            wanted[field] = names
    return wanted
