"""One upstream server as a whole: its links, its tools, and the bounds on every use of it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from gateway import background
from gateway.backends.mcp.errors import UnreachableError, UpstreamError
from gateway.backends.mcp.health import Health
from gateway.backends.mcp.pagination import whole_list
from gateway.backends.mcp.pins.tracker import Pins
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.connector import Connector
from gateway.backends.mcp.sessions.pool import Pool, PoolEntry, PoolFullError
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.backends.mcp.sessions.subscriptions import Subscriptions
from gateway.backends.mcp.tool import UpstreamTool
from gateway.backends.mcp.tool_cache import ToolCache, Tools
from gateway.config.upstream import UpstreamSection
from gateway.core.context import RequestContext
from gateway.core.tool import ToolFailure
from gateway.deadlines import Deadline
from gateway.jsontext import JsonObject
from gateway.protocol.errors import (
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    UNSUPPORTED_VERSION,
    RemoteError,
)
from gateway.storage import Database

T = TypeVar("T")

# The others are what the older SDKs answer to a request with no session or an unknown revision.
_MAY_MEAN_ANOTHER_ERA = (UNSUPPORTED_VERSION, -32000, -32600)


class Upstream:
    def __init__(
        self,
        name: str,
        section: UpstreamSection,
        timeout: float,
        folder: Path,
        database: Database,
        pins: Pins,
    ) -> None:
        self.health = Health(name, database)
        self.last_seen_tools: Tools | None = None
        self.in_use = 0
        self._name = name
        self._section = section
        self._timeout = timeout
        self._pins = pins
        # A first start may have to download the server, and should outlast an impatient call.
        opening_seconds = 120 if section.command else min(timeout, 30)
        self.pool = Pool(section, Connector(name, section, folder), opening_seconds, self._equip)

    async def use(
        self,
        context: RequestContext | None,
        work: Callable[[PoolEntry], Awaitable[T]],
        audience: ClientChannel | None = None,
    ) -> T:
        """Do something on the visit's line, in bounded time. Faults become a ToolFailure."""
        if self.in_use >= self._section.max_calls:
            raise self._failure("tool_unavailable", "has too many calls in flight (max_calls)")
        self.in_use += 1
        line, answers = None, 0
        try:
            with Deadline(self._timeout) as deadline:
                if audience is not None:
                    audience.deadline = deadline
                line = await self.pool.line_for(context)
                line.users += 1
                answers = line.link.router.answers
                done = await work(line)
                if audience is not None:
                    await audience.flush()
        except TimeoutError:
            self._note_silence(line, answers)
            raise self._failure("timeout", f"did not answer in {self._timeout:g} s") from None
        except UpstreamError as fault:
            self._note_fault(fault, line)
            raise self._failure("tool_unavailable", str(fault)) from None
        except RemoteError as remote:
            if line is not None:
                _note_refusal(line.link, remote)
            raise
        finally:
            self.in_use -= 1
            if line is not None:
                line.users -= 1
        self.pool.reachability.reset()
        self.health.answered(line.link.revision)
        return done

    async def close(self) -> None:
        await self.pool.close()
        await self.health.close()

    def _failure(self, code: str, problem: str) -> ToolFailure:
        return ToolFailure(code, f"The upstream server {self._name} {problem}.")

    def _note_fault(self, fault: UpstreamError, line: PoolEntry | None) -> None:
        if not isinstance(fault, PoolFullError):
            self.health.failed(str(fault))
        if isinstance(fault, UnreachableError) and line is not None:
            self.pool.reachability.fail(fault)

    def _note_silence(self, line: PoolEntry | None, answers_before: int) -> None:
        self.health.failed(f"did not answer in {self._timeout:g} s")
        if line is None or line.link.is_http or line.link.router.answers != answers_before:
            return
        # One slow tool is no reason to throw a child's state away. A child that also ignores a
        # ping has hung.
        background.spawn(_restart_if_hung(line.link, max(self._timeout, 5)), "hang check")

    def _equip(self, link: UpstreamSession, agent: str | None) -> tuple[ToolCache, Subscriptions]:
        make_tools = partial(self._make_tools, link, agent)
        tools = ToolCache(link, partial(self._list_tools, link), make_tools)
        return tools, Subscriptions(link)

    async def _list_tools(
        self, link: UpstreamSession, audience: ClientChannel | None
    ) -> JsonObject:
        most = self._section.max_answer_bytes
        try:
            async with asyncio.timeout(self._timeout):
                return await whole_list(link, "tools/list", {}, audience, {}, most)
        except RemoteError as remote:
            if remote.code == METHOD_NOT_FOUND:
                return {"tools": []}
            raise

    def _make_tools(
        self, link: UpstreamSession, agent: str | None, definitions: list[JsonObject]
    ) -> Tools:
        """An unchanged tool is kept, with its compiled schema. The first of two namesakes wins."""
        earlier, tools = self.last_seen_tools or {}, Tools()
        for definition in definitions:
            known = earlier.get(definition["name"])
            is_same = known is not None and known.definition == definition
            tools.setdefault(
                definition["name"], known if known and is_same else UpstreamTool(definition)
            )
        self.last_seen_tools = tools
        self._pins.saw(link, agent, tools)
        self.health.answered(link.revision, len(tools))
        return tools


def _note_refusal(link: UpstreamSession, remote: RemoteError) -> None:
    """Some errors say that what we know of the server is out of date."""
    if remote.code == HEADER_MISMATCH:
        link.tools_version += 1
    elif link.is_http and remote.code in _MAY_MEAN_ANOTHER_ERA:
        background.spawn(_leave_if_era_changed(link), "era check")


async def _leave_if_era_changed(link: UpstreamSession) -> None:
    """A URL outlasts the server behind it, which may be replaced by one of the other era."""
    with suppress(UpstreamError, TimeoutError):
        try:
            async with asyncio.timeout(10):
                await link.request("server/discover" if link.is_modern else "ping", {})
        except RemoteError as remote:
            if link.is_modern or remote.code == UNSUPPORTED_VERSION:
                link.lose(UpstreamError("has changed its revision"))


async def _restart_if_hung(link: UpstreamSession, seconds: float) -> None:
    answers = link.router.answers
    with suppress(RemoteError, UpstreamError, TimeoutError):
        async with asyncio.timeout(seconds):
            await link.request("server/discover" if link.is_modern else "ping", {})
    if link.router.answers == answers:
        link.lose(UpstreamError("stopped answering"))
