"""Reading each category's lists through the pipeline, for the categories that a caller may use."""

from functools import partial

from gateway.core.backend import Backend, Description
from gateway.core.context import RequestContext
from gateway.core.tool import ToolFailure
from gateway.jsontext import as_object
from gateway.pipeline import Pipeline
from gateway.pipeline.authorization import decide_tool, decide_whole
from gateway.protocol.errors import METHOD_NOT_FOUND, RemoteError
from gateway.protocol.methods import LISTS
from gateway.server.aggregate.fan_out import INTRODUCTION, FanOut, Item

TOOLS = "tools/list"
PROMPTS = "prompts/list"
RESOURCES = "resources/list"
TEMPLATES = "resources/templates/list"


class Lists:
    def __init__(self, pipeline: Pipeline, gatherer: FanOut) -> None:
        self._pipeline = pipeline
        self._gatherer = gatherer

    def open_to(self, context: RequestContext) -> list[Backend]:
        return self._pipeline.admission.open_to(context)

    def upstreams(self, context: RequestContext) -> list[Backend]:
        """The services that can have more than tools."""
        return [backend for backend in self.open_to(context) if not backend.tools_only]

    def wholly_open_to(self, context: RequestContext) -> list[Backend]:
        """Those whose prompts and resources the caller may use."""
        return [one for one in self.upstreams(context) if not decide_whole(context, one).denied]

    async def introductions(self, context: RequestContext) -> dict[Backend, Description | None]:
        """None for a service that has not said what it offers."""
        backends = self.open_to(context)
        said = await self._gatherer.gather(context, backends, INTRODUCTION, self._introduction)
        await self._pipeline.authentication.authenticate(context)
        return {
            backend: Description(**said[backend][0].definition) if backend in said else None
            for backend in self.open_to(context)
        }

    async def tools(self, context: RequestContext) -> dict[Backend, list[Item]]:
        """A remembered list is held to today's grants."""
        found = await self._gatherer.gather(context, self.open_to(context), TOOLS, self._tools)
        await self._pipeline.authentication.authenticate(context)
        return {
            backend: [
                item
                for item in found[backend]
                if item.tool and not decide_tool(context, backend, item.tool).denied
            ]
            for backend in self.open_to(context)
            if backend in found
        }

    async def others(
        self, context: RequestContext, method: str, only: str | None = None
    ) -> dict[Backend, list[Item]]:
        backends = [one for one in self.wholly_open_to(context) if only in (None, one.name)]
        found = await self._gatherer.gather(context, backends, method, partial(self._other, method))
        await self._pipeline.authentication.authenticate(context)
        return {one: found[one] for one in self.wholly_open_to(context) if one in found}

    def last_seen(self, context: RequestContext, method: str) -> dict[Backend, list[Item]]:
        return self._gatherer.last_seen(context, self.wholly_open_to(context), method)

    async def description(self, context: RequestContext, backend: Backend) -> Description:
        description = await self._pipeline.describe(context, backend.name)
        if description.is_placeholder:
            raise ToolFailure("tool_unavailable", f"{backend.name} did not answer.")
        return description

    async def _introduction(self, context: RequestContext, backend: Backend) -> list[Item]:
        said = await self.description(context, backend)
        return [Item({"capabilities": said.capabilities, "instructions": said.instructions})]

    async def _tools(self, context: RequestContext, backend: Backend) -> list[Item]:
        tools, result = await self._pipeline.list_tools(context, backend.name)
        return list(map(Item, result["tools"], tools))

    async def _other(self, method: str, context: RequestContext, backend: Backend) -> list[Item]:
        if method.partition("/")[0] not in (await self.description(context, backend)).capabilities:
            return []
        try:
            listed = (await self._pipeline.forward(context, backend.name, method, {})).result
        except RemoteError as remote:
            if remote.code == METHOD_NOT_FOUND:
                return []
            raise
        field, key = LISTS[method]
        return [Item(one) for one in listed[field] if isinstance(as_object(one).get(key), str)]
