"""Pinning on a worker: storing tool lists that have changed, and filtering out held tools."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from weakref import WeakKeyDictionary

from gateway import background
from gateway.backends.mcp.pins import store
from gateway.backends.mcp.pins.store import ListKey
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.backends.mcp.tool import UpstreamTool
from gateway.jsontext import canonical
from gateway.protocol.errors import Refusal, database_unavailable
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.lease import TIMEOUT_SECONDS, Lease

Tools = Mapping[str, UpstreamTool]

_FLUSH_TIMEOUT_SECONDS = 5
_REFRESH_SECONDS = 30  # before a held list is stored again, or the stored tools are read again
_MAX_CALLERS = 1024


class PinTracker:
    """One worker's view of an upstream's pins."""

    def __init__(self, upstream: str, database: Database, lease: Lease, *, holds: bool) -> None:
        self.holds = holds  # whether a changed tool is held until it is accepted
        self._upstream = upstream
        self._database = database
        self._lease = lease

        self._by_caller: dict[
            ListKey, tuple[frozenset[str], float]
        ] = {}  # what is stored, and when
        self._by_session: WeakKeyDictionary[UpstreamSession, frozenset[str]] = WeakKeyDictionary()
        self._unsaved: dict[ListKey, Tools] = {}
        self._saving: asyncio.Task[None] | None = None
        self._has_saved = False
        self._rereads = 0

        self._accepted: frozenset[str] = frozenset()
        self._loading: tuple[object, asyncio.Task[frozenset[str]]] | None = None
        self._stored: tuple[float, asyncio.Task[Tools | None]] | None = None

    def record(self, session: UpstreamSession, agent: str | None, tools: Tools) -> None:
        """Store a tool list in the background. One that has not changed costs no query."""
        caller = ListKey(agent, session.revision, canonical(session.client_capabilities))
        digests = frozenset(tool.digest for tool in tools.values())
        stored, stored_at = self._by_caller.get(caller, (None, 0.0))
        is_same = stored is not None and digests in (stored, self._by_session.get(session))
        self._by_session[session] = digests
        # Another session's list may have replaced this one, and a held tool must show in a diff.
        is_held = self.holds and not digests <= self._accepted
        if is_same and not (is_held and time.monotonic() > stored_at + _REFRESH_SECONDS):
            return
        if len(self._unsaved) >= store.MAX_LISTS:
            self._by_caller.pop(caller, None)  # so that its next list is stored instead
            return
        if len(self._by_caller) >= _MAX_CALLERS:
            del self._by_caller[next(iter(self._by_caller))]
        self._by_caller[caller], self._unsaved[caller] = (digests, time.monotonic()), tools
        if self._saving is None or self._saving.done():
            self._saving = background.spawn(self._save(), "pins")

    async def is_held(self, tool: UpstreamTool) -> bool:
        """Return whether a tool is held. Raises a Refusal if the database cannot be read."""
        return self.holds and tool.digest not in await self._accepted_digests()

    async def without_held(self, tools: Tools) -> Tools:
        if not self.holds:
            return tools
        if any(tool.digest not in self._accepted for tool in tools.values()):
            await self.flush()  # it may be the baseline
        accepted = await self._accepted_digests()
        if tools and not accepted and not self._has_saved:
            raise database_unavailable()
        return {name: tool for name, tool in tools.items() if tool.digest in accepted}

    async def known_tools(self, last_seen: Tools | None) -> Tools | None:
        """Return the tools that this worker last saw, or else any worker, without held ones."""
        with suppress(Refusal, *DATABASE_ERRORS):
            if last_seen is not None:
                return await self.without_held(last_seen)
            if self._stored is None or time.monotonic() > self._stored[0] + _REFRESH_SECONDS:
                self._stored = time.monotonic(), background.share(self._read_stored(), "pins")
            return await background.join(self._stored[1], TIMEOUT_SECONDS)
        self._stored = None
        return None

    async def was_offered(self, name: str) -> bool:
        """Return whether the stored lists have this tool, accepted or not."""
        found = await store.stored_definitions(self._database, self._upstream, accepted_only=False)
        return any(one["name"] == name for one in found or ())

    async def watch_accepted(self, on_change: Callable[[], None]) -> None:
        """Call `on_change` whenever the accepted tools change, until cancelled."""
        earlier = None
        while True:
            version = self._lease.version
            with suppress(Refusal):
                accepted = await self._accepted_digests()
                if earlier and accepted != earlier:
                    on_change()
                earlier = accepted
            await self._lease.until_changed(version)

    async def flush(self) -> None:
        """Wait, for a limited time, until the recorded lists are stored."""
        if self._saving is not None and not self._saving.done():
            await asyncio.wait([self._saving], timeout=_FLUSH_TIMEOUT_SECONDS)

    async def close(self) -> None:
        await self.flush()
        reading = (slot[1] for slot in (self._loading, self._stored) if slot)
        await background.stop(self._saving, *reading)

    async def _save(self) -> None:
        while self._unsaved:
            caller = next(iter(self._unsaved))
            tools = list(self._unsaved.pop(caller).values())
            try:
                await store.record_list(self._database, self._upstream, caller, tools)
            except DATABASE_ERRORS:
                self._by_caller.pop(caller, None)  # so that its next list tries again
            else:
                # A baseline raises no version, so an empty set has to be read again.
                self._rereads += not self._accepted
                self._has_saved = True

    async def _accepted_digests(self) -> frozenset[str]:
        """Return the accepted digests. They are read again when the access version changes."""
        if not self._lease.is_valid():
            await self._lease.refresh()
        cache_key = self._lease.version, self._rereads
        if self._loading is None or self._loading[0] != cache_key:
            reading = store.accepted_digests(self._database, self._upstream)
            self._loading = cache_key, background.share(reading, "accepted tools")
        try:
            self._accepted = await background.join(self._loading[1], TIMEOUT_SECONDS)
        except DATABASE_ERRORS:
            self._loading = None
            raise database_unavailable() from None
        return self._accepted

    async def _read_stored(self) -> Tools | None:
        found = await store.stored_definitions(
            self._database, self._upstream, accepted_only=self.holds
        )
        return None if found is None else {one["name"]: UpstreamTool(one) for one in found}
