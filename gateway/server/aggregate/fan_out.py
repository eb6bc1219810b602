"""Asking many categories at once, so that a slow one holds up nobody."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from gateway import background
from gateway.core.backend import Backend
from gateway.core.context import LoggedCalls, RequestContext
from gateway.core.tool import Tool
from gateway.jsontext import JsonObject, canonical
from gateway.pipeline.failures import as_refusal
from gateway.protocol import revisions
from gateway.protocol.errors import RemoteError

INTRODUCTION = "initialize"  # the one topic that is no list method

# How long a category is waited for, counted from its oldest unanswered request.
_FIRST_SECONDS = 5.0  # enough for a child process to start
_HANDSHAKE_SECONDS = 3.0  # a first list can use the rest
_LATER_SECONDS = 1.5
_LEAST_SECONDS = 0.3
_MAX_ITEMS = 50_000  # remembered for agents, and as many again for anonymous callers
_ENTRY_WEIGHT = 20


class Item(NamedTuple):
    """One entry of a category's list, as the category gave it."""

    definition: JsonObject
    tool: Tool | None = None


Fetch = Callable[[RequestContext, Backend], Awaitable[list[Item]]]


@dataclass(slots=True, eq=False)
class _Request:
    began: float
    task: asyncio.Task[None] = field(init=False)
    missed_by: set[str] = field(default_factory=set)  # clients that went on without it


@dataclass(slots=True, eq=False)
class _View:
    """One category, as one caller has seen it."""

    lists: dict[str, list[Item]] = field(default_factory=dict)
    requests: dict[_Request, str] = field(default_factory=dict)  # under way, and for which list
    was_asked: bool = False
    weight: int = 0


class _Views:
    """The least recently used are forgotten."""

    def __init__(self) -> None:
        self._views: dict[object, _View] = {}
        self._weight = 0

    def take(self, key: object) -> _View:
        view = self._views.pop(key) if key in self._views else _View()
        self._views[key] = view
        weight = _ENTRY_WEIGHT + sum(map(len, view.lists.values()))
        self._weight, view.weight = self._weight + weight - view.weight, weight
        while self._weight > _MAX_ITEMS and len(self._views) > 1:
            self._weight -= self._views.pop(next(iter(self._views))).weight
        return view


class FanOut:
    def __init__(self, announce: Callable[[str, str], Awaitable[None]]) -> None:
        self._announce = announce
        self._views = {is_anonymous: _Views() for is_anonymous in (False, True)}
        self._tasks: set[asyncio.Task[None]] = set()

    async def gather(
        self, context: RequestContext, backends: Iterable[Backend], topic: str, fetch: Fetch
    ) -> dict[Backend, list[Item]]:
        """Each one's list, or else the last that this caller saw. Without either, it is left out.

        A list that comes too late is announced, if it differs from the one that stood in for it.
        """
        views = {backend: self._view(context, backend) for backend in backends}
        await asyncio.gather(
            *(self._wait(context, backend, view, topic, fetch) for backend, view in views.items())
        )
        return {each: view.lists[topic] for each, view in views.items() if topic in view.lists}

    def last_seen(
        self, context: RequestContext, backends: Iterable[Backend], topic: str
    ) -> dict[Backend, list[Item]]:
        views = {backend: self._view(context, backend) for backend in backends}
        return {each: view.lists[topic] for each, view in views.items() if topic in view.lists}

    async def tell_all(self, works: Iterable[Coroutine[Any, Any, None]]) -> None:
        """Wait a short while for work that then goes on by itself."""
        if tasks := list(map(self._start, works)):
            await asyncio.wait(tasks, timeout=_LATER_SECONDS)

    async def close(self) -> None:
        await background.stop(*self._tasks)

    def _view(self, context: RequestContext, backend: Backend) -> _View:
        """Callers share a view only where they would share a link to an upstream."""
        owner = context.owner
        is_modern = context.revision == revisions.MODERN
        key = owner, is_modern, hash(canonical(context.capabilities or {})), backend
        return self._views[owner.agent is None].take(key)

    async def _wait(
        self, context: RequestContext, backend: Backend, view: _View, topic: str, fetch: Fetch
    ) -> None:
        # One that is on time may have begun before a change that this caller has heard of.
        late = (one for one, asked in view.requests.items() if one.missed_by and asked == topic)
        request = next(late, None)
        if request is None:
            request = _Request(time.monotonic())
            fetching = partial(fetch, detached(context), backend)
            request.task = self._start(self._ask(request, view, topic, fetching))
            view.requests[request] = topic
        is_first = not view.was_asked or (topic not in view.lists and bool(view.lists))
        first = _HANDSHAKE_SECONDS if topic == INTRODUCTION else _FIRST_SECONDS
        patience = first if is_first else _LATER_SECONDS
        left = min(one.began for one in view.requests) + patience - time.monotonic()
        await asyncio.wait([request.task], timeout=max(left, _LEAST_SECONDS))
        if not request.task.done():
            request.missed_by.add(client_of(context))

    async def _ask(
        self, request: _Request, view: _View, topic: str, fetch: Callable[[], Awaitable[list[Item]]]
    ) -> None:
        try:
            items = await fetch()
        except RemoteError:
            return
        except Exception as error:  # noqa: BLE001 - it is one category's trouble
            as_refusal(error, topic)  # which logs an unexpected one
            return
        finally:
            del view.requests[request]
            view.was_asked = True
        earlier, view.lists[topic] = view.lists.get(topic, []), items
        if request.missed_by and _definitions(earlier) != _definitions(items):
            for client in list(request.missed_by):
                await self._announce(client, topic)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = background.spawn(work, "gathering")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def detached(context: RequestContext) -> RequestContext:
    """The same caller, for work that may outlast its request."""
    return replace(context, stream=None, logged=LoggedCalls(), arrived=time.perf_counter())


def client_of(context: RequestContext) -> str:
    """As near as one client can be told from another: by its session, or else by its agent."""
    return (
        f"session:{context.session.id}"
        if context.session
        else f"agent:{context.principal.agent or ''}"
    )


def _definitions(items: list[Item]) -> list[JsonObject]:
    return [item.definition for item in items]
