"""Reading each category's lists through the pipeline, for the categories that a caller may use."""

from functools import partial

from gateway.core.backend import Backend, Description
from gateway.core.context import RequestContext
from gateway.core.tool import ToolFailure
from gateway.jsontext import as_object
from gateway.pipeline import Pipeline
from gateway.pipeline.authorization import decide_resources_and_prompts, decide_tool
from gateway.protocol.errors import METHOD_NOT_FOUND, RemoteError
from gateway.protocol.methods import LISTS
from gateway.server.aggregate.fan_out import INITIALIZE, FanOut, ListItem

TOOLS = "tools/list"
PROMPTS = "prompts/list"
RESOURCES = "resources/list"
TEMPLATES = "resources/templates/list"


class CategoryLists:
    """The lists of all the categories that a caller may use."""

    def __init__(self, pipeline: Pipeline, fan_out: FanOut) -> None:
        self._pipeline = pipeline
        self._fan_out = fan_out

    def open_to(self, context: RequestContext) -> list[Backend]:
        return self._pipeline.admission.open_to(context)

    def upstreams(self, context: RequestContext) -> list[Backend]:
        """Return the caller's backends that can offer more than tools."""
        return [backend for backend in self.open_to(context) if not backend.tools_only]

    def fully_granted_to(self, context: RequestContext) -> list[Backend]:
        """Return the backends whose prompts and resources the caller may use."""
        return [
            one
            for one in self.upstreams(context)
            if not decide_resources_and_prompts(context, one).denied
        ]

    async def descriptions(self, context: RequestContext) -> dict[Backend, Description | None]:
        """Return each backend's description, or None for one that has not answered."""
        backends = self.open_to(context)
        found = await self._fan_out.fetch_lists(
            context, backends, INITIALIZE, self._fetch_description
        )
        await self._pipeline.authentication.authenticate(context)
        return {
            backend: Description(**found[backend][0].definition) if backend in found else None
            for backend in self.open_to(context)
        }

    async def tools(self, context: RequestContext) -> dict[Backend, list[ListItem]]:
        """Return each backend's tools. A cached list is filtered by the current grants."""
        found = await self._fan_out.fetch_lists(
            context, self.open_to(context), TOOLS, self._fetch_tools
        )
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

    async def items(
        self, context: RequestContext, method: str, only: str | None = None
    ) -> dict[Backend, list[ListItem]]:
        """Return each backend's prompts, resources or templates, as `method` selects."""
        backends = [one for one in self.fully_granted_to(context) if only in (None, one.name)]
        found = await self._fan_out.fetch_lists(
            context, backends, method, partial(self._fetch_items, method)
        )
        await self._pipeline.authentication.authenticate(context)
        return {one: found[one] for one in self.fully_granted_to(context) if one in found}

    def cached(self, context: RequestContext, method: str) -> dict[Backend, list[ListItem]]:
        return self._fan_out.cached(context, self.fully_granted_to(context), method)

    async def description(self, context: RequestContext, backend: Backend) -> Description:
        description = await self._pipeline.describe(context, backend.name)
        if description.is_placeholder:
            raise ToolFailure("tool_unavailable", f"{backend.name} did not answer.")
        return description

    async def _fetch_description(self, context: RequestContext, backend: Backend) -> list[ListItem]:
        description = await self.description(context, backend)
        return [
            ListItem(
                {"capabilities": description.capabilities, "instructions": description.instructions}
            )
        ]

    async def _fetch_tools(self, context: RequestContext, backend: Backend) -> list[ListItem]:
        tools, result = await self._pipeline.list_tools(context, backend.name)
        return list(map(ListItem, result["tools"], tools))

    async def _fetch_items(
        self, method: str, context: RequestContext, backend: Backend
    ) -> list[ListItem]:
        if method.partition("/")[0] not in (await self.description(context, backend)).capabilities:
            return []
        try:
            listed = (await self._pipeline.forward(context, backend.name, method, {})).result
        except RemoteError as remote:
            if remote.code == METHOD_NOT_FOUND:
                return []
            raise
        field, key = LISTS[method]
        return [ListItem(one) for one in listed[field] if isinstance(as_object(one).get(key), str)]
