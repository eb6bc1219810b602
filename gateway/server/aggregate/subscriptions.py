"""One stream for the changes of every category, which stays open when an upstream's ends."""

import asyncio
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
from gateway.protocol.errors import Refusal
from gateway.server.aggregate import names
from gateway.server.aggregate.fan_out import client_key, detached
from gateway.server.aggregate.lists import CategoryLists
from gateway.server.aggregate.resources import ResourceRoute, ResourceRouter
from gateway.server.replica_protocol import LATE_LIST_CLIENT, LATE_LIST_METHOD, LATE_LIST_PREFIX
from gateway.server.resubscribe import keep_subscribed
from gateway.storage import DATABASE_ERRORS
from gateway.storage.mailbox import Mailbox

_SUBSCRIBE_TIMEOUT_SECONDS = 3
_RELOAD_POLL_SECONDS = 1


class LateListNotifier:
    """Notifies a client, on any worker, of a list that arrived after the client was answered."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._subscriptions: dict[str, set[Subscription]] = {}

    async def notify(self, client: str, topic: str) -> None:
        method = f"notifications/{topic.partition('/')[0]}/list_changed"
        if method in LIST_CHANGES:
            message = {LATE_LIST_CLIENT: client, LATE_LIST_METHOD: method}
            with suppress(*DATABASE_ERRORS):
                await self._mailbox.post(LATE_LIST_PREFIX + client, message)

    @contextmanager
    def subscribed(self, subscription: Subscription) -> Iterator[None]:
        client = client_key(subscription.context)
        self._subscriptions.setdefault(client, set()).add(subscription)
        self._mailbox.subscribe(LATE_LIST_PREFIX + client, self._receive)
        try:
            yield
        finally:
            self._subscriptions[client].remove(subscription)
            if not self._subscriptions[client]:
                del self._subscriptions[client]
                self._mailbox.unsubscribe(LATE_LIST_PREFIX + client, self._receive)

    def _receive(self, message: JsonObject) -> None:
        method = message[LATE_LIST_METHOD]
        for subscription in self._subscriptions[message[LATE_LIST_CLIENT]]:
            if subscription.wanted.get(LIST_CHANGES[method]):
                subscription.deliver(envelope.notification_message(method), 0)


class AggregateSubscription:
    """One client's subscription, kept as one subscription to each of its upstreams."""

    def __init__(
        self,
        pipeline: Pipeline,
        catalog: Catalog,
        lists: CategoryLists,
        resources: ResourceRouter,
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
        self._routes: list[ResourceRoute] = []
        self._tasks: dict[Backend, asyncio.Task[None]] = {}
        self._is_acknowledged = False
        self._accepted_uris: list[str] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[JsonObject]:
        """Subscribe, and yield the part of the filter that was accepted."""
        context = self._subscription.context
        self._routes = await self._resolve_uris(context)
        reload_watch = None
        try:
            attempts = [self._subscribe(backend) for backend in self._lists.upstreams(context)]
            # A session's stream acknowledges nothing, and so has nothing to wait for.
            if attempts and not self._subscription.is_session_stream:
                await asyncio.wait(attempts, timeout=_SUBSCRIBE_TIMEOUT_SECONDS)
            self._is_acknowledged = True
            reload_watch = background.spawn(self._watch_reloads(context), "aggregate reload watch")
            uris = list(self._accepted_uris)
            yield self._changes | ({RESOURCE_UPDATES: uris} if uris else {})
        finally:
            await background.stop(reload_watch, *self._tasks.values())

    async def _resolve_uris(self, context: RequestContext) -> list[ResourceRoute]:
        uris, routes = self._subscription.wanted.get(RESOURCE_UPDATES, []), []
        if not all(map(names.has_prefix, uris)) and len(self._lists.upstreams(context)) > 1:
            await self._resources.refresh(context)
        for uri in dict.fromkeys(uris):
            with suppress(Refusal):
                routes.append(await self._resources.resolve(context, uri, refresh=False))
        return routes

    async def _watch_reloads(self, context: RequestContext) -> None:
        catalog = self._catalog
        backends, usable = catalog.categories, self._lists.open_to(context)
        while True:
            await asyncio.sleep(_RELOAD_POLL_SECONDS)
            if catalog.categories is backends:
                continue
            backends, earlier, usable = catalog.categories, usable, self._lists.open_to(context)
            upstreams = self._lists.upstreams(context)
            for backend in self._tasks.keys() - upstreams:
                self._tasks.pop(backend).cancel()
            for backend in upstreams - self._tasks.keys():
                self._subscribe(backend)
            if _fingerprint(usable) != _fingerprint(earlier):
                self._notify_all_lists_changed()

    def _subscribe(self, backend: Backend) -> asyncio.Future[None]:
        """Return a future that is done once the first attempt has succeeded or failed."""
        attempted: asyncio.Future[None] = asyncio.Future()
        routes = [route for route in self._routes if route.category == backend.name]
        if self._changes or routes:
            listen = partial(self._listen, backend, routes, attempted)
            retrying = keep_subscribed(listen, min_delay=0.5)
            self._tasks[backend] = background.spawn(retrying, "aggregate subscription")
        else:
            attempted.set_result(None)
        return attempted

    async def _listen(
        self,
        backend: Backend,
        routes: list[ResourceRoute],
        attempted: asyncio.Future[None],
        is_retry: bool,
    ) -> None:
        uris = list(dict.fromkeys(route.uri for route in routes))
        part = replace(
            self._subscription,
            context=detached(self._subscription.context),
            wanted=self._changes | ({RESOURCE_UPDATES: uris} if uris else {}),
            deliver=partial(self._deliver, routes),
            ended=asyncio.Event(),
        )
        try:
            with suppress(ToolFailure):
                # This fails first for an upstream that is down, so retries do not fill the log.
                await self._lists.description(part.context, backend)
                async with self._pipeline.listen(part, backend.name) as accepted:
                    self._on_subscribed(routes, accepted, is_retry=is_retry)
                    _set_done(attempted)
                    await part.ended.wait()
        finally:
            _set_done(attempted)

    def _on_subscribed(
        self, routes: list[ResourceRoute], accepted: JsonObject, *, is_retry: bool
    ) -> None:
        if is_retry:
            self._notify_all_lists_changed()  # anything may have changed meanwhile
        if not self._is_acknowledged and isinstance(uris := accepted.get(RESOURCE_UPDATES), list):
            self._accepted_uris += [one.prefix + one.uri for one in routes if one.uri in uris]

    def _notify_all_lists_changed(self) -> None:
        for method, name in LIST_CHANGES.items():
            if name in self._changes:
                self._subscription.deliver(envelope.notification_message(method), 0)

    def _deliver(self, routes: list[ResourceRoute], message: JsonObject, size: int) -> None:
        if message["method"] != "notifications/resources/updated":
            self._subscription.deliver(message, size)
            return
        uri = str(message["params"].get("uri"))
        for prefix in {route.prefix for route in routes if uri.startswith(route.uri)}:
            self._subscription.deliver(with_uri_prefix(prefix, message), size)


def _fingerprint(backends: list[Backend]) -> list[object]:
    """Return a value that differs after a reload only if the caller's lists may have changed.

    A reload rebuilds every Python category, but an upstream only if its settings changed.
    """
    return [backend if backend.sends_notifications else backend.name for backend in backends]


def _set_done(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
