"""Fetching lists from many categories at once, so that a slow one delays no other."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from gateway import background
from gateway.core.backend import Backend
from gateway.core.context import LoggedCalls, RequestContext
from gateway.core.miss_budget import MissBudget
from gateway.core.principal import Owner
from gateway.core.tool import Tool
from gateway.jsontext import JsonObject, canonical
from gateway.pipeline.failures import as_refusal
from gateway.protocol import revisions
from gateway.protocol.errors import RemoteError

INITIALIZE = "initialize"  # the only topic that is not a list method

# Seconds to wait for a category, counted from its oldest unanswered request.
_FIRST_LIST_TIMEOUT = 5.0  # enough for a child process to start
_INITIALIZE_TIMEOUT = 3.0  # a first list can use the rest
_LATER_TIMEOUT = 1.5
_MIN_TIMEOUT = 0.3
_MAX_ITEMS = 50_000  # cached for agents, and as many again for anonymous callers
_ENTRY_WEIGHT = 20


class ListItem(NamedTuple):
    """One item of a category's list, as the category returned it."""

    definition: JsonObject
    tool: Tool | None = None


class Fetched(NamedTuple):
    """The lists that a fan-out found, and the backends that gave it no new one."""

    lists: dict[Backend, list[ListItem]]
    late: set[Backend]  # still being waited for
    failed: set[Backend]


Fetch = Callable[[RequestContext, Backend], Awaitable[list[ListItem]]]


@dataclass(slots=True, eq=False)
class _PendingFetch:
    started: float
    task: asyncio.Task[None] = field(init=False)
    missed_by: set[str] = field(default_factory=set)  # clients that were answered without it
    has_failed: bool = False


@dataclass(slots=True, eq=False)
class _CacheEntry:
    """One category's lists, as cached for one caller."""

    lists: dict[str, list[ListItem]] = field(default_factory=dict)
    requests: dict[_PendingFetch, str] = field(default_factory=dict)  # pending, with their topics
    misses: dict[str, MissBudget] = field(default_factory=lambda: defaultdict(MissBudget))
    was_fetched: bool = False
    weight: int = 0


class _ListCache:
    """An LRU cache, bounded by the total number of list items."""

    def __init__(self) -> None:
        self._entries: dict[object, _CacheEntry] = {}
        self._weight = 0

    def get(self, key: object) -> _CacheEntry:
        entry = self._entries.pop(key) if key in self._entries else _CacheEntry()
        self._entries[key] = entry
        weight = _ENTRY_WEIGHT + sum(map(len, entry.lists.values()))
        self._weight, entry.weight = self._weight + weight - entry.weight, weight
        while self._weight > _MAX_ITEMS and len(self._entries) > 1:
            self._weight -= self._entries.pop(next(iter(self._entries))).weight
        return entry


class FanOut:
    """Fetches lists concurrently, and falls back on cached ones for slow categories."""

    def __init__(self, notify_late: Callable[[str, str], Awaitable[None]]) -> None:
        self._notify_late = notify_late
        # Anonymous callers and sub-keys can be any number of owners, so each kind has its own.
        self._caches: dict[tuple[bool, bool], _ListCache] = defaultdict(_ListCache)
        self._tasks: set[asyncio.Task[None]] = set()

    async def fetch_lists(
        self,
        context: RequestContext,
        backends: Iterable[Backend],
        topic: str,
        fetch: Fetch,
        *,
        after_miss: bool = False,
    ) -> Fetched:
        """Return each backend's list, or else the caller's cached one. Omit any with neither.

        If a list arrives late and differs from the cached one, the client is notified.
        `after_miss` says that an unknown name is the cause, which bounds how often each is asked.
        """
        entries = {backend: self._entry(context, backend) for backend in backends}
        requests = await asyncio.gather(
            *(
                self._wait(context, backend, entry, topic, fetch, after_miss)
                for backend, entry in entries.items()
            )
        )
        asked = {each: one for each, one in zip(entries, requests, strict=True) if one}
        return Fetched(
            {each: entry.lists[topic] for each, entry in entries.items() if topic in entry.lists},
            late={each for each, one in asked.items() if one in entries[each].requests},
            failed={each for each, one in asked.items() if one.has_failed},
        )

    def cached(
        self, context: RequestContext, backends: Iterable[Backend], topic: str
    ) -> dict[Backend, list[ListItem]]:
        entries = {backend: self._entry(context, backend) for backend in backends}
        return {each: entry.lists[topic] for each, entry in entries.items() if topic in entry.lists}

    async def run_all(self, coroutines: Iterable[Coroutine[Any, Any, None]]) -> None:
        """Wait briefly for the coroutines, and let any that are slower finish in the background."""
        if tasks := list(map(self._start, coroutines)):
            await asyncio.wait(tasks, timeout=_LATER_TIMEOUT)

    async def close(self) -> None:
        await background.stop(*self._tasks)

    def _entry(self, context: RequestContext, backend: Backend) -> _CacheEntry:
        """Return the cache entry. Callers share one only if they share an upstream session."""
        owner = context.owner
        is_modern = context.revision == revisions.MODERN
        key = owner, is_modern, hash(canonical(context.capabilities or {})), backend
        return self._caches[owner.agent is None, owner.sub_key_id is None].get(key)

    async def _wait(
        self,
        context: RequestContext,
        backend: Backend,
        entry: _CacheEntry,
        topic: str,
        fetch: Fetch,
        after_miss: bool,
    ) -> _PendingFetch | None:
        # Share only a late request. Any other may predate a change that this caller knows of.
        pending = [one for one, its_topic in entry.requests.items() if its_topic == topic]
        request = next((one for one in pending if one.missed_by), None)
        if request is None and after_miss and not entry.misses[topic].take():
            if not pending:
                return None
            request = pending[-1]
        if request is None:
            request = _PendingFetch(time.monotonic())
            fetching = partial(fetch, detached(context), backend)
            request.task = self._start(self._fetch(request, entry, topic, fetching))
            entry.requests[request] = topic
        is_first = not entry.was_fetched or (topic not in entry.lists and bool(entry.lists))
        first_timeout = _INITIALIZE_TIMEOUT if topic == INITIALIZE else _FIRST_LIST_TIMEOUT
        timeout = first_timeout if is_first else _LATER_TIMEOUT
        remaining = min(one.started for one in entry.requests) + timeout - time.monotonic()
        await asyncio.wait([request.task], timeout=max(remaining, _MIN_TIMEOUT))
        if not request.task.done():
            request.missed_by.add(client_key(context))
        return request

    async def _fetch(
        self,
        request: _PendingFetch,
        entry: _CacheEntry,
        topic: str,
        fetch: Callable[[], Awaitable[list[ListItem]]],
    ) -> None:
        try:
            items = await fetch()
        except Exception as error:  # noqa: BLE001 - one category's error must not fail the others
            request.has_failed = True
            if not isinstance(error, RemoteError):
                as_refusal(error, topic)  # which logs an unexpected one
            return
        finally:
            del entry.requests[request]
            entry.was_fetched = True
        earlier, entry.lists[topic] = entry.lists.get(topic, []), items
        if request.missed_by and _definitions(earlier) != _definitions(items):
            for client in list(request.missed_by):
                await self._notify_late(client, topic)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = background.spawn(work, "fan-out")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def detached(context: RequestContext) -> RequestContext:
    """Return a copy of the context for work that may outlast its request."""
    return replace(context, stream=None, logged=LoggedCalls(), arrived=time.perf_counter())


def client_key(context: RequestContext) -> str:
    """Identify a client as closely as possible: by its session, or else by its agent.

    The key is part of a mailbox address that replicas exchange, so its form must not change.
    """
    if context.session is not None:
        return str(Owner(session_id=context.session.id))
    return str(Owner(context.owner.agent or ""))


def _definitions(items: list[ListItem]) -> list[JsonObject]:
    return [item.definition for item in items]
