"""One upstream's links: one for each owner and set of client capabilities, kept between calls."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from gateway import background
from gateway.backends.mcp.compat import translate
from gateway.backends.mcp.compat.negotiation import ConnectionMode, candidate_modes
from gateway.backends.mcp.errors import RejectedError, UnreachableError, UpstreamError
from gateway.backends.mcp.sessions.backoff import Backoff
from gateway.backends.mcp.sessions.connector import Connector
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.backends.mcp.sessions.subscriptions import Subscriptions
from gateway.backends.mcp.tool_cache import ToolCache
from gateway.config.upstream import UpstreamSection
from gateway.core.context import RequestContext
from gateway.core.principal import Owner
from gateway.jsontext import JsonObject, canonical
from gateway.protocol import revisions

_ANONYMOUS = Owner()
_ALL_AGENTS = Owner("*")  # with isolation = "shared"; no agent can have this name

Key = tuple[Owner, ConnectionMode, bytes]


@dataclass(slots=True, eq=False)
class PoolEntry:
    """A link with all that is kept about it."""

    link: UpstreamSession
    tools: ToolCache
    subscriptions: Subscriptions
    opening: asyncio.Task[None]
    is_open: bool = False
    users: int = 0  # calls on it, even those that wait for a person between two requests

    @property
    def is_calling(self) -> bool:
        is_asking = len(self.link.router.pending_requests) > self.subscriptions.pending_requests
        return not self.is_open or self.users > 0 or is_asking


class PoolFullError(UpstreamError):
    """The gateway's own limit, which says nothing of the server's health."""


class Pool:
    def __init__(
        self,
        section: UpstreamSection,
        dialer: Connector,
        opening_seconds: float,
        equip: Callable[[UpstreamSession, str | None], tuple[ToolCache, Subscriptions]],
    ) -> None:
        self.idle_seconds = section.idle_seconds
        self.lines: dict[Key, PoolEntry] = {}
        self.reachability = Backoff()
        self._section = section
        self._dialer = dialer
        self._opening_seconds = opening_seconds
        self._equip = equip
        self._routes: dict[bool, ConnectionMode] = {}  # what has worked for a client of each era
        # Apart for each set of capabilities: one that a server chokes on must not bar the rest.
        self._backoff: Callable[[bytes], Backoff] = lru_cache(256)(lambda _: Backoff())
        self._ending: set[asyncio.Task[None]] = set()
        self._reaping: asyncio.Task[None] | None = None

    @property
    def transport(self) -> str | None:
        return next((route.transport for route in self._routes.values()), None)

    def open_line(self, context: RequestContext | None) -> PoolEntry | None:
        """The visit's line, if it is there to be used at once."""
        route = self._routes.get(_is_modern(context))
        line = route and self.lines.get(self._key(context, route)[0])
        if not line or not line.is_open or line.link.fault is not None:
            return None
        line.link.used_at = time.monotonic()
        return line

    async def line_for(self, context: RequestContext | None) -> PoolEntry:
        """With no visit, the line of anonymous callers, which is where metadata comes from."""
        self.reachability.check()
        if line := self.open_line(context):
            return line
        is_modern = _is_modern(context)
        backoff = self._backoff(canonical(context and context.capabilities))
        backoff.check()
        try:
            self._routes[is_modern], line = await self._first_that_opens(context)
        except PoolFullError:
            raise
        except UpstreamError as fault:
            backoff.fail(fault)
            raise
        backoff.reset()
        return line

    def end_session(self, session_id: str) -> None:
        for key in [key for key in self.lines if key[0] == Owner(session_id=session_id)]:
            self._end(key)

    async def close(self) -> None:
        await background.stop(self._reaping)
        for key in list(self.lines):
            self._end(key)
        if self._ending:
            await asyncio.wait(self._ending)
        await self._dialer.close()

    async def _first_that_opens(
        self, context: RequestContext | None
    ) -> tuple[ConnectionMode, PoolEntry]:
        known = self._routes.get(_is_modern(context))
        routes = candidate_modes(self._section, modern_first=_is_modern(context))
        faults = []
        for route in sorted(routes, key=lambda route: route != known):
            try:
                return route, await self._line_on(route, context)
            except UpstreamError as fault:
                # Some older servers die of a request that they do not know.
                may_be_era = (
                    route == ConnectionMode("stdio", is_modern=True)
                    and type(fault) is UpstreamError
                )
                if not (isinstance(fault, RejectedError) or may_be_era):
                    raise
                faults.append(fault)
        raise faults[0]

    async def _line_on(self, route: ConnectionMode, context: RequestContext | None) -> PoolEntry:
        key, capabilities = self._key(context, route)
        line = self.lines.get(key)
        if line is not None and line.link.fault is not None:
            self._end(key)
        if key not in self.lines or line is None:
            owner = key[0]
            self._make_room(owner)
            agent = None if owner == _ALL_AGENTS else owner.agent
            link = self._dialer.new_session(route, capabilities, agent, is_shared=_is_shared(owner))
            opening = background.share(self._open(link), "link opening")
            line = self.lines[key] = PoolEntry(link, *self._equip(link, agent), opening)
            opening.add_done_callback(lambda _: setattr(line, "is_open", True))
            if self._reaping is None or self._reaping.done():
                self._reaping = background.spawn(self._reap(), "idle links")
        await background.join(line.opening, None)
        return line

    async def _open(self, link: UpstreamSession) -> None:
        try:
            async with asyncio.timeout(self._opening_seconds):
                await link.open()
        except BaseException as error:
            link.lose(
                error
                if isinstance(error, UpstreamError)
                else UpstreamError("did not finish its handshake")
            )
            if isinstance(error, TimeoutError):
                raise UnreachableError("did not finish its handshake in time") from None
            raise

    def _key(self, context: RequestContext | None, route: ConnectionMode) -> tuple[Key, JsonObject]:
        owner = self._owner(context)
        if context is None or not context.capabilities:
            return (owner, route, b"{}"), {}
        capabilities = translate.client_capabilities(
            context.capabilities,
            # A session that strangers share would keep the roots of whoever came first.
            roots=self._section.roots and (route.is_modern or not _is_shared(owner)),
            same_era=route.is_modern == _is_modern(context),
        )
        return (owner, route, canonical(capabilities)), capabilities

    def _owner(self, context: RequestContext | None) -> Owner:
        owner = context.owner if context else _ANONYMOUS
        if self._section.isolation == "shared":
            return _ANONYMOUS if owner.agent is None else _ALL_AGENTS
        return owner

    def _make_room(self, owner: Owner) -> None:
        """Anonymous callers get half of the places at most, and never take an agent's."""
        for key in [key for key, line in self.lines.items() if line.link.fault is not None]:
            self._end(key)
        most = self._section.session_limit
        anonymous = [key for key in self.lines if key[0].agent is None]
        if len(self.lines) < most and not (owner.agent is None and len(anonymous) * 2 >= most):
            return
        rivals = anonymous if owner.agent is None else list(self.lines)
        quiet = [key for key in rivals if not self.lines[key].is_calling]
        if not quiet:
            raise PoolFullError("has as many sessions as it may have (max_sessions)")
        self._end(min(quiet, key=self._worth))

    def _worth(self, key: Key) -> tuple[bool, bool, float]:
        line = self.lines[key]
        return key[0].agent is not None, bool(line.subscriptions.streams), line.link.used_at

    def _end(self, key: Key) -> None:
        line = self.lines.pop(key)
        if line.link.fault is None:  # else those who wait for it are about to be told why
            line.opening.cancel()
        line.subscriptions.close()
        ending = background.spawn(line.link.close(), "link end")
        self._ending.add(ending)
        ending.add_done_callback(self._ending.discard)

    async def _reap(self) -> None:
        while self.lines:
            await asyncio.sleep(min(self.idle_seconds / 2, 1))
            idle_since = time.monotonic() - self.idle_seconds
            for key, line in list(self.lines.items()):
                is_used = line.is_calling or line.subscriptions.streams
                if line.link.fault is not None or (not is_used and line.link.used_at < idle_since):
                    self._end(key)


def _is_shared(owner: Owner) -> bool:
    return owner in (_ANONYMOUS, _ALL_AGENTS)


def _is_modern(context: RequestContext | None) -> bool:
    return context is not None and context.revision == revisions.MODERN
