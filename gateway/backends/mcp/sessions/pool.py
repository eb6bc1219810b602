"""The pool of an upstream's sessions: one for each owner and set of client capabilities.

A session with a stdio upstream is one child process, so this is what keeps agents' children apart.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from gateway import background
from gateway.backends.mcp.compat.clients import ClientEra, era_of
from gateway.backends.mcp.compat.negotiation import ConnectionMode, candidate_modes
from gateway.backends.mcp.errors import UnreachableError, UpstreamError
from gateway.backends.mcp.sessions.backoff import Backoff
from gateway.backends.mcp.sessions.connector import Connector
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.backends.mcp.sessions.subscriptions import Subscriptions
from gateway.backends.mcp.tool_cache import ToolCache
from gateway.config.upstream import UpstreamSection
from gateway.core.context import RequestContext
from gateway.core.principal import Owner
from gateway.jsontext import JsonObject, canonical

_ANONYMOUS = Owner()
_ALL_AGENTS = Owner("*")  # with isolation = "shared"; no agent can have this name

Key = tuple[Owner, ConnectionMode, bytes]  # the bytes are the client capabilities


@dataclass(slots=True, eq=False)
class PoolEntry:
    """An upstream session, with its cached tools and its subscriptions."""

    session: UpstreamSession
    tools: ToolCache
    subscriptions: Subscriptions
    opening: asyncio.Task[None]
    is_open: bool = False
    active_calls: int = 0  # includes calls that wait for a client's input between two requests

    @property
    def is_busy(self) -> bool:
        requests = len(self.session.router.pending_requests) - self.subscriptions.pending_requests
        return not self.is_open or self.active_calls > 0 or requests > 0


class PoolFullError(UpstreamError):
    """The gateway's own limit was reached, which is no sign of the upstream's health."""


class Pool:
    """Opens an upstream's sessions on demand, keeps them between calls, and closes idle ones."""

    def __init__(
        self,
        section: UpstreamSection,
        connector: Connector,
        open_timeout: float,
        make_tool_cache: Callable[[UpstreamSession, str | None], ToolCache],
    ) -> None:
        self.idle_seconds = section.idle_seconds
        self.entries: dict[Key, PoolEntry] = {}
        self.unreachable_backoff = Backoff()
        self._section = section
        self._connector = connector
        self._open_timeout = open_timeout
        self._make_tool_cache = make_tool_cache
        self._modes: dict[ClientEra, ConnectionMode] = {}  # the last that worked
        # One for each set of capabilities: a set that the upstream fails on must not block others.
        self._handshake_backoff: Callable[[bytes], Backoff] = lru_cache(256)(lambda _: Backoff())
        self._closing: set[asyncio.Task[None]] = set()
        self._reaper: asyncio.Task[None] | None = None

    @property
    def transport(self) -> str | None:
        return next((mode.transport for mode in self._modes.values()), None)

    def get(self, context: RequestContext | None) -> PoolEntry | None:
        """Return the caller's entry if it is already open."""
        mode = self._modes.get(era_of(context))
        entry = mode and self.entries.get(self._key(context, mode)[0])
        if not entry or not entry.is_open or entry.session.error is not None:
            return None
        entry.session.used_at = time.monotonic()
        return entry

    async def get_or_open(self, context: RequestContext | None) -> PoolEntry:
        """Return the caller's entry. With no context, as for metadata, it is the anonymous one."""
        self.unreachable_backoff.check()
        if entry := self.get(context):
            return entry
        era = era_of(context)
        backoff = self._handshake_backoff(canonical(context and context.capabilities))
        backoff.check()
        try:
            self._modes[era], entry = await self._negotiate(context, era)
        except PoolFullError:
            raise
        except UpstreamError as error:
            backoff.fail(error)
            raise
        backoff.reset()
        return entry

    def end_session(self, session_id: str) -> None:
        """Close the entries that belong to a client's session."""
        for key in [key for key in self.entries if key[0] == Owner(session_id=session_id)]:
            self._evict(key)

    async def close(self) -> None:
        await background.stop(self._reaper)
        for key in list(self.entries):
            self._evict(key)
        if self._closing:
            await asyncio.wait(self._closing)
        await self._connector.close()

    async def _negotiate(
        self, context: RequestContext | None, era: ClientEra
    ) -> tuple[ConnectionMode, PoolEntry]:
        """Open an entry in the first mode that works, starting with the last that did."""
        known = self._modes.get(era)
        errors = []
        for mode in sorted(candidate_modes(self._section, era), key=lambda mode: mode != known):
            try:
                return mode, await self._entry_in(mode, context)
            except UpstreamError as error:
                if not mode.may_be_unsupported(error):
                    raise
                errors.append(error)
        raise errors[0]

    async def _entry_in(self, mode: ConnectionMode, context: RequestContext | None) -> PoolEntry:
        key, capabilities = self._key(context, mode)
        if key in self.entries and self.entries[key].session.error is not None:
            self._evict(key)
        entry = self.entries.get(key) or self._add(key, capabilities)
        await background.join(entry.opening, None)
        return entry

    def _add(self, key: Key, capabilities: JsonObject) -> PoolEntry:
        owner, mode, _ = key
        self._make_room(owner)
        agent = None if owner == _ALL_AGENTS else owner.agent
        session = self._connector.new_session(
            mode, capabilities, agent, is_shared=_is_shared(owner)
        )
        opening = background.share(self._open(session), "upstream handshake")
        tools = self._make_tool_cache(session, agent)
        entry = self.entries[key] = PoolEntry(session, tools, session.new_subscriptions(), opening)
        opening.add_done_callback(lambda _: setattr(entry, "is_open", True))
        if self._reaper is None or self._reaper.done():
            self._reaper = background.spawn(self._reap(), "idle upstream sessions")
        return entry

    async def _open(self, session: UpstreamSession) -> None:
        try:
            async with asyncio.timeout(self._open_timeout):
                await session.open()
        except BaseException as error:
            session.abort(
                error
                if isinstance(error, UpstreamError)
                else UpstreamError("did not finish its handshake")
            )
            if isinstance(error, TimeoutError):
                raise UnreachableError("did not finish its handshake in time") from None
            raise

    def _key(self, context: RequestContext | None, mode: ConnectionMode) -> tuple[Key, JsonObject]:
        """Return the caller's key, and the client capabilities that it stands for."""
        owner = self._owner(context)
        if context is None or not context.capabilities:
            return (owner, mode, b"{}"), {}
        capabilities = mode.client_capabilities(
            context.capabilities,
            era_of(context),
            roots=self._section.roots,
            is_shared=_is_shared(owner),
        )
        return (owner, mode, canonical(capabilities)), capabilities

    def _owner(self, context: RequestContext | None) -> Owner:
        owner = context.owner if context else _ANONYMOUS
        if self._section.isolation == "shared":
            return _ANONYMOUS if owner.agent is None else _ALL_AGENTS
        return owner

    def _make_room(self, owner: Owner) -> None:
        """Evict an entry if need be. Anonymous callers get half of the pool, and evict no agent."""
        for key in [key for key, entry in self.entries.items() if entry.session.error is not None]:
            self._evict(key)
        max_sessions = self._section.session_limit
        anonymous = [key for key in self.entries if key[0].agent is None]
        is_over_share = owner.agent is None and len(anonymous) * 2 >= max_sessions
        if len(self.entries) < max_sessions and not is_over_share:
            return
        candidates = anonymous if owner.agent is None else list(self.entries)
        idle = [key for key in candidates if not self.entries[key].is_busy]
        if not idle:
            raise PoolFullError("has as many sessions as it may have (max_sessions)")
        self._evict(min(idle, key=self._eviction_order))

    def _eviction_order(self, key: Key) -> tuple[bool, bool, float]:
        entry = self.entries[key]
        return key[0].agent is not None, bool(entry.subscriptions.streams), entry.session.used_at

    def _evict(self, key: Key) -> None:
        entry = self.entries.pop(key)
        if entry.session.error is None:  # otherwise its waiters are about to get that error
            entry.opening.cancel()
        entry.subscriptions.close()
        closing = background.spawn(entry.session.close(), "upstream session close")
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)

    async def _reap(self) -> None:
        while self.entries:
            await asyncio.sleep(min(self.idle_seconds / 2, 1))
            cutoff = time.monotonic() - self.idle_seconds
            for key, entry in list(self.entries.items()):
                session, is_used = entry.session, entry.is_busy or entry.subscriptions.streams
                if session.error is not None or (not is_used and session.used_at < cutoff):
                    self._evict(key)


def _is_shared(owner: Owner) -> bool:
    return owner in (_ANONYMOUS, _ALL_AGENTS)
