"""An older client's `resources/subscribe`, which outlasts its request.

The worker that took the request listens for the client, and posts each update to the session's
stream. That stream, and the request that unsubscribes, may be on any worker.
"""

import asyncio
import hashlib
import time
from contextlib import suppress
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
from gateway.protocol.errors import Refusal, RemoteError
from gateway.server.resubscribe import next_pause
from gateway.storage import DATABASE_ERRORS
from gateway.storage.mailbox import Mailbox

ROLL_CALL = "roll call"  # sent to a session's stream, with an address to answer to

_MAX_PER_AGENT = 1000


class ResourceSubscriptions:
    def __init__(self, pipeline: Pipeline, mailbox: Mailbox, stopping: asyncio.Event) -> None:
        self._mailbox = mailbox
        self._pipeline = pipeline
        self._stopping = stopping
        self._kept: dict[str | None, dict[str, _ResourceSubscription]] = {}  # by agent and address

    async def add(self, context: RequestContext, session: Session, uri: str) -> None:
        """Returns once updates are listened for."""
        kept = self._kept.setdefault(context.owner.agent, {})
        added = _ResourceSubscription(self._pipeline, self._mailbox, context, session, uri)
        entry = kept.setdefault(added.address, added)
        entry.asked_at = time.time()
        if entry is added:
            if len(kept) > _MAX_PER_AGENT:
                next(iter(kept.values())).over.set()
            running = background.spawn(added.run(self._stopping), "standing subscription")
            running.add_done_callback(lambda _: kept.pop(added.address))
        await entry.tried.wait()

    async def remove(self, context: RequestContext, session: Session, uri: str) -> None:
        address = _address(session, uri)
        if entry := self._kept.get(context.owner.agent, {}).get(address):
            await entry.end()
        # A client that subscribed twice may have done so on two workers.
        await self._mailbox.post(address, {"unsubscribed_at": time.time()})

    async def end_session(self, context: RequestContext, session: Session) -> None:
        """Other workers find out at their next roll call."""
        for entry in list(self._kept.get(context.owner.agent, {}).values()):
            if entry.session.id == session.id:
                await entry.end()


class _ResourceSubscription:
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
        self.asked_at = 0.0
        self.tried, self.over = asyncio.Event(), asyncio.Event()
        self._gone, self._heard = asyncio.Event(), asyncio.Event()
        self._pipeline = pipeline
        self._mailbox = mailbox
        self._context = replace(context, stream=None)
        self._category = context.category or context.routed_to or ""
        self._uri = uri.removeprefix(context.uri_prefix)
        self._outbox = Outbox(partial(self._mailbox.post, stream_address(session.id)))

    async def run(self, stopping: asyncio.Event) -> None:
        self._mailbox.open(self.address, self._receive)
        try:
            await background.first(
                self._stay_attached(), self._until_unheard(), self.over.wait(), stopping.wait()
            )
        finally:
            self._mailbox.shut(self.address, self._receive)
            self._outbox.close()
            self.tried.set()
            self._gone.set()

    async def end(self) -> None:
        self.over.set()
        await self._gone.wait()

    def _receive(self, letter: JsonObject) -> None:
        if ROLL_CALL in letter:
            self._heard.set()
        elif letter["unsubscribed_at"] >= self.asked_at:
            self.over.set()

    def _deliver(self, update: JsonObject, size: int) -> None:
        self._outbox.put(with_uri_prefix(self._context.uri_prefix, update), size)

    async def _stay_attached(self) -> None:
        """Through an upstream's restart or reload. Each time, the grants are applied afresh."""
        pause = 0.0
        while True:
            began = time.monotonic()
            subscription = Subscription(
                self._context, {RESOURCE_UPDATES: [self._uri]}, self._deliver
            )
            with suppress(Refusal, RemoteError):
                async with self._pipeline.listen(subscription, self._category):
                    self.tried.set()
                    await background.first(
                        subscription.ended.wait(), self._pipeline.watch(self._context)
                    )
            self.tried.set()
            pause = next_pause(pause, began, shortest=0.1)
            await asyncio.sleep(pause)

    async def _until_unheard(self) -> None:
        """Most clients leave without a word. All that shows it is that their stream has closed."""
        while idle_seconds := self._pipeline.idle_seconds(self._category):
            await asyncio.sleep(idle_seconds)
            self._heard.clear()
            try:
                async with asyncio.timeout(min(idle_seconds + 2, 30)):
                    stream = stream_address(self.session.id)
                    await self._mailbox.post(stream, {ROLL_CALL: self.address})
                    await self._heard.wait()
            except TimeoutError:
                return
            except DATABASE_ERRORS:
                continue


def _address(session: Session, uri: str) -> str:
    return f"standing:{session.id}:{hashlib.sha256(uri.encode()).hexdigest()[:16]}"
