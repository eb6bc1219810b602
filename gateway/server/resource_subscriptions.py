"""A legacy client's `resources/subscribe`, which outlasts its request.

The worker that received the request listens for the client, and posts each update to the session's
stream. That stream, and the request that unsubscribes, may be on any worker.
"""

import asyncio
import hashlib
import time
from functools import partial

from msgspec.structs import replace

from gateway import background
from gateway.core.context import RequestContext, Session
from gateway.core.outbox import Outbox
from gateway.core.subscription import (
    RESOURCE_UPDATES,
    Subscription,
    stream_address,
    with_uri_prefix,
)
from gateway.jsontext import JsonObject
from gateway.pipeline import Pipeline
from gateway.server.replica_protocol import (
    LIVENESS_CHECK,
    RESOURCE_SUBSCRIPTION_PREFIX,
    UNSUBSCRIBED_AT,
)
from gateway.server.resubscribe import keep_subscribed
from gateway.storage import DATABASE_ERRORS
from gateway.storage.mailbox import Mailbox

_MAX_PER_AGENT = 1000


class ResourceSubscriptions:
    """The resource subscriptions that this worker maintains for legacy sessions."""

    def __init__(self, pipeline: Pipeline, mailbox: Mailbox, stopping: asyncio.Event) -> None:
        self._mailbox = mailbox
        self._pipeline = pipeline
        self._stopping = stopping
        self._by_agent: dict[str | None, dict[str, _ResourceSubscription]] = {}  # then by address

    async def add(self, context: RequestContext, session: Session, uri: str) -> None:
        """Subscribe, and return once the first attempt to listen has succeeded or failed."""
        by_address = self._by_agent.setdefault(context.owner.agent, {})
        added = _ResourceSubscription(self._pipeline, self._mailbox, context, session, uri)
        entry = by_address.setdefault(added.address, added)
        entry.subscribed_at = time.time()
        if entry is added:
            if len(by_address) > _MAX_PER_AGENT:
                next(iter(by_address.values())).stop_requested.set()
            running = background.spawn(added.run(self._stopping), "resource subscription")
            running.add_done_callback(lambda _: by_address.pop(added.address))
        await entry.attempted.wait()

    async def remove(self, context: RequestContext, session: Session, uri: str) -> None:
        address = _address(session, uri)
        if entry := self._by_agent.get(context.owner.agent, {}).get(address):
            await entry.end()
        # A client that subscribed twice may have done so on two workers.
        await self._mailbox.post(address, {UNSUBSCRIBED_AT: time.time()})

    async def end_session(self, context: RequestContext, session: Session) -> None:
        """End this worker's subscriptions. Other workers notice at their next liveness check."""
        for entry in list(self._by_agent.get(context.owner.agent, {}).values()):
            if entry.session.id == session.id:
                await entry.end()


class _ResourceSubscription:
    """One session's subscription to one resource."""

    def __init__(
        self,
        pipeline: Pipeline,
        mailbox: Mailbox,
        context: RequestContext,
        session: Session,
        uri: str,
    ) -> None:
        self.session = session
        self.address = _address(session, uri)
        self.subscribed_at = 0.0
        self.attempted, self.stop_requested = asyncio.Event(), asyncio.Event()
        self._stopped, self._stream_replied = asyncio.Event(), asyncio.Event()
        self._pipeline = pipeline
        self._mailbox = mailbox
        self._context = replace(context, stream=None)
        self._category = context.category or context.routed_to or ""
        self._uri = uri.removeprefix(context.uri_prefix)
        self._outbox = Outbox(partial(self._mailbox.post, stream_address(session.id)))

    async def run(self, stopping: asyncio.Event) -> None:
        self._mailbox.subscribe(self.address, self._receive)
        try:
            await background.first(
                keep_subscribed(self._listen, min_delay=0.1),
                self._until_client_leaves(),
                self.stop_requested.wait(),
                stopping.wait(),
            )
        finally:
            self._mailbox.unsubscribe(self.address, self._receive)
            self._outbox.close()
            self.attempted.set()
            self._stopped.set()

    async def end(self) -> None:
        self.stop_requested.set()
        await self._stopped.wait()

    def _receive(self, message: JsonObject) -> None:
        if LIVENESS_CHECK in message:
            self._stream_replied.set()
        elif message[UNSUBSCRIBED_AT] >= self.subscribed_at:
            self.stop_requested.set()

    def _deliver(self, update: JsonObject, size: int) -> None:
        self._outbox.put(with_uri_prefix(self._context.uri_prefix, update), size)

    async def _listen(self, is_retry: bool) -> None:
        """Relay updates until the subscription ends. Each attempt checks the grants again."""
        subscription = Subscription(self._context, {RESOURCE_UPDATES: [self._uri]}, self._deliver)
        try:
            async with self._pipeline.listen(subscription, self._category):
                self.attempted.set()
                await background.first(
                    subscription.ended.wait(), self._pipeline.until_grants_change(self._context)
                )
        finally:
            self.attempted.set()

    async def _until_client_leaves(self) -> None:
        """Return when the session's stream no longer replies. Most clients never unsubscribe."""
        while idle_seconds := self._pipeline.idle_seconds(self._category):
            await asyncio.sleep(idle_seconds)
            self._stream_replied.clear()
            try:
                async with asyncio.timeout(min(idle_seconds + 2, 30)):
                    stream = stream_address(self.session.id)
                    await self._mailbox.post(stream, {LIVENESS_CHECK: self.address})
                    await self._stream_replied.wait()
            except TimeoutError:
                return
            except DATABASE_ERRORS:
                continue


def _address(session: Session, uri: str) -> str:
    digest = hashlib.sha256(uri.encode()).hexdigest()[:16]
    return f"{RESOURCE_SUBSCRIPTION_PREFIX}{session.id}:{digest}"
