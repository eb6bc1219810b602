"""The tools that one link offers. They can differ by agent and by what its client can do."""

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

_FRESH_SECONDS = 5  # older, and a call sets off a refresh without waiting for it
_USABLE_SECONDS = 60


class ToolCache:
    def __init__(
        self,
        link: UpstreamSession,
        read_list: Callable[[ClientChannel | None], Awaitable[JsonObject]],
        make_tools: Callable[[list[JsonObject]], Tools],
    ) -> None:
        self.tools: Tools = {}
        self.extras: JsonObject = {}  # the other fields of the list
        self._link = link
        self._read_list = read_list
        self._make_tools = make_tools
        self._left_out: set[str] = set()
        self._version = -1
        self._read_at = 0.0
        self._reading: tuple[int, asyncio.Task[Tools]] | None = None

    def usable(self) -> Tools | None:
        age = time.monotonic() - self._read_at
        if self._version != self._link.tools_version or age > _USABLE_SECONDS:
            return None
        if age > _FRESH_SECONDS:
            self._start_reading(None)
        return self.tools

    async def refreshed(self, audience: ClientChannel | None) -> Tools:
        return await background.join(self._start_reading(audience), None)

    def _start_reading(self, audience: ClientChannel | None) -> asyncio.Task[Tools]:
        version = self._link.tools_version
        if self._reading is None or self._reading[1].done() or self._reading[0] != version:
            self._reading = version, background.share(self._read(version, audience), "tool list")
        return self._reading[1]

    async def _read(self, version: int, audience: ClientChannel | None) -> Tools:
        listed = await self._read_list(audience)
        named = [item for item in listed["tools"] if isinstance(as_object(item).get("name"), str)]
        tools = self._make_tools(named)
        if self._link.is_modern and self._link.is_http:
            # The specification has a client leave out a tool whose headers it cannot send.
            unfit = {name for name, tool in tools.items() if tool.mirrors is None}
            tools = {name: tool for name, tool in tools.items() if name not in unfit}
            for name in unfit - self._left_out:
                logger.warning("The tool %r is left out: an x-mcp-header of it is not valid", name)
            self._left_out = unfit
        if version >= self._version:
            self.tools, self.extras = tools, without(listed, "tools")
            self._version, self._read_at = version, time.monotonic()
        return tools
