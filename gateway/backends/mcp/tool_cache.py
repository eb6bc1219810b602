"""Caching tools for each upstream session, since they can differ by agent and capabilities."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from gateway import background
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.backends.mcp.tool import UpstreamTool
from gateway.jsontext import JsonObject, as_object, without

logger = logging.getLogger("gateway.upstreams")

Tools = dict[str, UpstreamTool]

_FRESH_SECONDS = 5  # after this, a call starts a refresh but does not wait for it
_MAX_AGE_SECONDS = 60


class ToolCache:
    """The tools that one upstream session last listed."""

    def __init__(
        self,
        session: UpstreamSession,
        read_list: Callable[[ClientChannel | None], Awaitable[JsonObject]],
        make_tools: Callable[[list[JsonObject]], Tools],
    ) -> None:
        self.tools: Tools = {}
        self.other_fields: JsonObject = {}  # of the tools/list result
        self._session = session
        self._read_list = read_list
        self._make_tools = make_tools
        self._invalid_names: set[str] = set()
        self._version = -1
        self._read_at = 0.0
        self._reading: tuple[int, asyncio.Task[Tools]] | None = None

    def cached(self) -> Tools | None:
        """Return the tools, unless they have changed or expired."""
        age = time.monotonic() - self._read_at
        if self._version != self._session.tools_version or age > _MAX_AGE_SECONDS:
            return None
        if age > _FRESH_SECONDS:
            self._start_reading(None)
        return self.tools

    async def refresh(self, channel: ClientChannel | None) -> Tools:
        return await background.join(self._start_reading(channel), None)

    def _start_reading(self, channel: ClientChannel | None) -> asyncio.Task[Tools]:
        version = self._session.tools_version
        if self._reading is None or self._reading[1].done() or self._reading[0] != version:
            self._reading = version, background.share(self._read(version, channel), "tool list")
        return self._reading[1]

    async def _read(self, version: int, channel: ClientChannel | None) -> Tools:
        listed = await self._read_list(channel)
        named = [item for item in listed["tools"] if isinstance(as_object(item).get("name"), str)]
        tools = self._make_tools(named)
        if self._session.requires_param_headers:
            # The specification has a client leave out a tool whose headers it cannot send.
            invalid = {name for name, tool in tools.items() if tool.header_params is None}
            tools = {name: tool for name, tool in tools.items() if name not in invalid}
            for name in invalid - self._invalid_names:
                logger.warning("The tool %r is left out: an x-mcp-header of it is not valid", name)
            self._invalid_names = invalid
        if version >= self._version:
            self.tools, self.other_fields = tools, without(listed, "tools")
            self._version, self._read_at = version, time.monotonic()
        return tools
