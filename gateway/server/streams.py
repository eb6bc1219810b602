"""Streams that stay open: `subscriptions/listen`, and the GET stream of the older revisions."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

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
from gateway.protocol.errors import Reason, Refusal, RemoteError
from gateway.server.endpoint import Endpoint
from gateway.server.resource_subscriptions import ROLL_CALL
from gateway.server.resubscribe import next_pause
from gateway.storage.mailbox import Mailbox

_MAX_SUBSCRIPTIONS = 1000
_END: JsonObject = {"end": True}


class Streams:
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
            async with endpoint.listen(subscription) as honoured:
                method = "notifications/subscriptions/acknowledged"
                await send_tagged(
                    envelope.notification_message(method, {"notifications": honoured})
                )
                acknowledged.set()
                await background.first(subscription.ended.wait(), self._until_over(context, stream))
        finally:
            outbox.close()
        return {"_meta": tag}

    async def serve_session(
        self,
        context: RequestContext,
        endpoint: Endpoint,
        begin: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        """Carry all that a session is sent outside its calls, until the stream must end."""
        assert context.session is not None
        assert context.stream is not None
        outbox, address = Outbox(context.stream.send), stream_address(context.session.id)
        ended = asyncio.Event()

        def receive(message: JsonObject) -> None:
            if message == _END:
                ended.set()
            elif ROLL_CALL in message:
                background.spawn(self._mailbox.post(message[ROLL_CALL], message), ROLL_CALL)
            else:
                outbox.put(message)

        self._mailbox.hand_over(address, _END)  # a session has one such stream
        self._mailbox.open(address, receive)
        try:
            if begin is not None:
                await begin()
            over = self._until_over(context, context.stream)
            await background.first(_stay_attached(context, endpoint, outbox), over, ended.wait())
        finally:
            self._mailbox.shut(address, receive)
            outbox.close()

    async def end_session(self, session: Session) -> None:
        await self._mailbox.post(stream_address(session.id), _END, once=True)

    async def _until_over(self, context: RequestContext, stream: ResponseStream) -> None:
        with suppress(Refusal):
            watching = self._pipeline.watch(context)
            await background.first(watching, stream.closed(), self._stopping.wait())


async def _stay_attached(context: RequestContext, endpoint: Endpoint, outbox: Outbox) -> None:
    """Clients seldom open this stream twice, so it outlives an upstream's restart or reload."""
    pause = 0.0
    while True:
        began = time.monotonic()
        wanted = dict.fromkeys(LIST_CHANGES.values(), True)
        subscription = Subscription(context, wanted, outbox.put, is_session_stream=True)
        with suppress(Refusal, RemoteError):
            async with endpoint.listen(subscription) as honoured:
                for method, field in LIST_CHANGES.items():
                    if pause and honoured.get(field):
                        outbox.put(envelope.notification_message(method))
                await subscription.ended.wait()
        pause = next_pause(pause, began, shortest=0.5)
        await asyncio.sleep(pause)


def _read_filter(sent: object) -> JsonObject:
    if not isinstance(sent, dict):
        raise Refusal(Reason.INVALID_PARAMS, 'Invalid params: "notifications" must be an object.')
    wanted: JsonObject = {field: True for field in LIST_CHANGES.values() if sent.get(field) is True}
    for field in (RESOURCE_UPDATES, TASK_UPDATES):
        names = sent.get(field) or []
        is_sound = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if not is_sound or len(names) > _MAX_SUBSCRIPTIONS:
            message = f'Invalid params: "{field}" must list at most {_MAX_SUBSCRIPTIONS} strings.'
            raise Refusal(Reason.INVALID_PARAMS, message)
        if names:
            wanted[field] = names
    return wanted
