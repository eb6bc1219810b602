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
from gateway.dispatch.pauses import next_pause
from gateway.jsontext import JsonObject
from gateway.pipeline import Pipeline
from gateway.protocol.errors import Refusal, RemoteError
from gateway.services.interest import RESOURCE_UPDATES, Interest, stream_address, with_uri_prefix
from gateway.services.outbox import Outbox
from gateway.services.visit import Session, Visit
from gateway.storage import DATABASE_ERRORS

ROLL_CALL = "roll call"  # sent to a session's stream, with an address to answer to

_MOST_PER_AGENT = 1000


class StandingSubscriptions:
    def __init__(self, pipeline: Pipeline, stopping: asyncio.Event) -> None:
        self._pipeline = pipeline
        self._stopping = stopping
        self._kept: dict[str | None, dict[str, _Subscription]] = {}  # by agent and address

    async def add(self, visit: Visit, session: Session, uri: str) -> None:
        """Returns once updates are listened for."""
        kept = self._kept.setdefault(visit.identity.agent, {})
        added = _Subscription(self._pipeline, visit, session, uri)
        subscription = kept.setdefault(added.address, added)
        subscription.asked_at = time.time()
        if subscription is added:
            if len(kept) > _MOST_PER_AGENT:
                next(iter(kept.values())).over.set()
            running = background.spawn(added.run(self._stopping), "standing subscription")
            running.add_done_callback(lambda _: kept.pop(added.address))
        await subscription.tried.wait()

    async def remove(self, visit: Visit, session: Session, uri: str) -> None:
        address = _address(session, uri)
        if subscription := self._kept.get(visit.identity.agent, {}).get(address):
            await subscription.end()
        # A client that subscribed twice may have done so on two workers.
        await self._pipeline.catalog.mailbox.post(address, {"unsubscribed_at": time.time()})

    async def end_session(self, visit: Visit, session: Session) -> None:
        """Other workers find out at their next roll call."""
        for subscription in list(self._kept.get(visit.identity.agent, {}).values()):
            if subscription.session.id == session.id:
                await subscription.end()


class _Subscription:
    def __init__(self, pipeline: Pipeline, visit: Visit, session: Session, uri: str) -> None:
        self.session = session
        self.address = _address(session, uri)
        self.asked_at = 0.0
        self.tried, self.over = asyncio.Event(), asyncio.Event()
        self._gone, self._heard = asyncio.Event(), asyncio.Event()
        self._pipeline = pipeline
        self._mailbox = pipeline.catalog.mailbox
        self._visit = replace(visit, channel=None)
        self._category = visit.category or visit.routed_to or ""
        self._uri = uri.removeprefix(visit.uri_prefix)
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
        self._outbox.put(with_uri_prefix(self._visit.uri_prefix, update), size)

    async def _stay_attached(self) -> None:
        """Through an upstream's restart or reload. Each time, the grants are applied afresh."""
        pause = 0.0
        while True:
            began = time.monotonic()
            interest = Interest(self._visit, {RESOURCE_UPDATES: [self._uri]}, self._deliver)
            with suppress(Refusal, RemoteError):
                async with self._pipeline.listen(interest, self._category):
                    self.tried.set()
                    await background.first(interest.ended.wait(), self._pipeline.watch(self._visit))
            self.tried.set()
            pause = next_pause(pause, began, shortest=0.1)
            await asyncio.sleep(pause)

    async def _until_unheard(self) -> None:
        """Most clients leave without a word. All that shows it is that their stream has closed."""
        while upstream := self._pipeline.catalog.settings.upstreams.get(self._category):
            await asyncio.sleep(upstream.idle_seconds)
            self._heard.clear()
            try:
                async with asyncio.timeout(min(upstream.idle_seconds + 2, 30)):
                    stream = stream_address(self.session.id)
                    await self._mailbox.post(stream, {ROLL_CALL: self.address})
                    await self._heard.wait()
            except TimeoutError:
                return
            except DATABASE_ERRORS:
                continue


def _address(session: Session, uri: str) -> str:
    return f"standing:{session.id}:{hashlib.sha256(uri.encode()).hexdigest()[:16]}"
