"""One stream for the changes of every category. It outlives any of them."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial

from gateway import background
from gateway.catalog import Catalog
from gateway.core.backend import Backend
from gateway.core.context import RequestContext
from gateway.core.subscription import LIST_CHANGES, RESOURCE_UPDATES, Subscription, with_uri_prefix
from gateway.core.tool import ToolFailure
from gateway.jsontext import JsonObject
from gateway.pipeline import Pipeline
from gateway.protocol import envelope
from gateway.protocol.errors import Refusal, RemoteError
from gateway.server.aggregate import names
from gateway.server.aggregate.fan_out import client_of, detached
from gateway.server.aggregate.lists import Lists
from gateway.server.aggregate.resources import Place, Resources
from gateway.server.resubscribe import next_pause
from gateway.storage import DATABASE_ERRORS
from gateway.storage.mailbox import Mailbox

_ATTACH_SECONDS = 3
_RELOAD_SECONDS = 1


class LateLists:
    """Tells a client, whichever worker it listens on, of a list that came after it was answered."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._listening: dict[str, set[Subscription]] = {}

    async def announce(self, client: str, topic: str) -> None:
        method = f"notifications/{topic.partition('/')[0]}/list_changed"
        if method in LIST_CHANGES:
            with suppress(*DATABASE_ERRORS):
                await self._mailbox.post(f"late:{client}", {"client": client, "method": method})

    @contextmanager
    def heard_by(self, subscription: Subscription) -> Iterator[None]:
        client = client_of(subscription.context)
        self._listening.setdefault(client, set()).add(subscription)
        self._mailbox.open(f"late:{client}", self._receive)
        try:
            yield
        finally:
            self._listening[client].remove(subscription)
            if not self._listening[client]:
                del self._listening[client]
                self._mailbox.shut(f"late:{client}", self._receive)

    def _receive(self, letter: JsonObject) -> None:
        for subscription in self._listening[letter["client"]]:
            if subscription.wanted.get(LIST_CHANGES[letter["method"]]):
                subscription.deliver(envelope.notification_message(letter["method"]), 0)


class Listening:
    def __init__(
        self,
        pipeline: Pipeline,
        catalog: Catalog,
        lists: Lists,
        resources: Resources,
        subscription: Subscription,
    ) -> None:
        self._pipeline = pipeline
        self._catalog = catalog
        self._lists = lists
        self._resources = resources
        self._subscription = subscription
        self._changes = {
            name: True for name in LIST_CHANGES.values() if name in subscription.wanted
        }
        self._places: list[Place] = []
        self._attached: dict[Backend, asyncio.Task[None]] = {}
        self._is_acknowledged = False
        self._honoured_uris: list[str] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[JsonObject]:
        """Gives the part of the filter that is honoured."""
        context = self._subscription.context
        self._places = await self._find_places(context)
        following = None
        try:
            settled = [self._attach(backend) for backend in self._lists.upstreams(context)]
            # A session's stream acknowledges nothing, and so has nothing to wait for.
            if settled and not self._subscription.is_session_stream:
                await asyncio.wait(settled, timeout=_ATTACH_SECONDS)
            self._is_acknowledged = True
            following = background.spawn(self._follow_reloads(context), "combined stream")
            uris = list(self._honoured_uris)
            yield self._changes | ({RESOURCE_UPDATES: uris} if uris else {})
        finally:
            await background.stop(following, *self._attached.values())

    async def _find_places(self, context: RequestContext) -> list[Place]:
        uris, places = self._subscription.wanted.get(RESOURCE_UPDATES, []), []
        if not all(map(names.looks_prefixed, uris)) and len(self._lists.upstreams(context)) > 1:
            await self._resources.refresh(context)
        for uri in dict.fromkeys(uris):
            with suppress(Refusal):
                places.append(await self._resources.find(context, uri, afresh=False))
        return places

    async def _follow_reloads(self, context: RequestContext) -> None:
        catalog = self._catalog
        backends, usable = catalog.categories, self._lists.open_to(context)
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            if catalog.categories is backends:
                continue
            backends, earlier, usable = catalog.categories, usable, self._lists.open_to(context)
            upstreams = self._lists.upstreams(context)
            for backend in self._attached.keys() - upstreams:
                self._attached.pop(backend).cancel()
            for backend in upstreams - self._attached.keys():
                self._attach(backend)
            if _outline(usable) != _outline(earlier):
                self._announce()

    def _attach(self, backend: Backend) -> asyncio.Future[None]:
        """Gives a future that is done once the first attempt has succeeded or failed."""
        settled: asyncio.Future[None] = asyncio.Future()
        staying = self._stay_attached(backend, settled)
        self._attached[backend] = background.spawn(staying, "combined stream")
        return settled

    async def _stay_attached(self, backend: Backend, settled: asyncio.Future[None]) -> None:
        places = [place for place in self._places if place.category == backend.name]
        uris = list(dict.fromkeys(place.uri for place in places))
        wanted = self._changes | ({RESOURCE_UPDATES: uris} if uris else {})
        deliver = partial(self._deliver, places)
        pause = 0.0
        while wanted:
            began, context = time.monotonic(), detached(self._subscription.context)
            part = replace(
                self._subscription,
                context=context,
                wanted=dict(wanted),
                deliver=deliver,
                ended=asyncio.Event(),
            )
            with suppress(Refusal, RemoteError, ToolFailure):
                await self._lists.description(context, backend)  # a dead one fills no log
                async with self._pipeline.listen(part, backend.name) as honoured:
                    self._note_attachment(places, honoured, is_again=bool(pause))
                    _settle(settled)
                    await part.ended.wait()
            _settle(settled)
            pause = next_pause(pause, began, shortest=0.5)
            await asyncio.sleep(pause)
        _settle(settled)

    def _note_attachment(
        self, places: list[Place], honoured: JsonObject, *, is_again: bool
    ) -> None:
        if is_again:
            self._announce()  # anything may have changed meanwhile
        if not self._is_acknowledged and isinstance(uris := honoured.get(RESOURCE_UPDATES), list):
            self._honoured_uris += [one.prefix + one.uri for one in places if one.uri in uris]

    def _announce(self) -> None:
        for method, name in LIST_CHANGES.items():
            if name in self._changes:
                self._subscription.deliver(envelope.notification_message(method), 0)

    def _deliver(self, places: list[Place], message: JsonObject, size: int) -> None:
        if message["method"] != "notifications/resources/updated":
            self._subscription.deliver(message, size)
            return
        uri = str(message["params"].get("uri"))
        for prefix in {place.prefix for place in places if uri.startswith(place.uri)}:
            self._subscription.deliver(with_uri_prefix(prefix, message), size)


def _outline(backends: list[Backend]) -> list[object]:
    """A reload makes each Python category anew, and an upstream only if its table changed."""
    return [backend if backend.sends_notifications else backend.name for backend in backends]


def _settle(settled: asyncio.Future[None]) -> None:
    if not settled.done():
        settled.set_result(None)
