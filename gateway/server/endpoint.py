"""An MCP server as a client sees it, implemented on the pipeline."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from gateway.core.backend import Backend, Description
from gateway.core.context import RequestContext
from gateway.core.subscription import Subscription
from gateway.core.tool import ToolFailure
from gateway.jsontext import JsonObject
from gateway.pipeline import Pipeline
from gateway.protocol import revisions
from gateway.protocol.errors import Reason, Refusal


class Endpoint(Protocol):
    """The operations of one MCP server, which the dispatcher calls."""

    @property
    def name(self) -> str:
        """The value of `serverInfo.name`."""

    async def describe(self, context: RequestContext) -> Description: ...

    async def list_tools(self, context: RequestContext) -> JsonObject: ...

    async def call_tool(self, context: RequestContext, params: JsonObject) -> JsonObject: ...

    async def forward(
        self, context: RequestContext, method: str, params: JsonObject
    ) -> JsonObject: ...

    def listen(self, subscription: Subscription) -> AbstractAsyncContextManager[JsonObject]: ...

    def backends(self, context: RequestContext) -> list[Backend]:
        """Return the backends behind this endpoint that the caller may use."""


class CategoryEndpoint:
    """The MCP server of a single category."""

    def __init__(self, pipeline: Pipeline, category: str, name: str) -> None:
        self._pipeline = pipeline
        self._category = category
        self.name = name

    async def describe(self, context: RequestContext) -> Description:
        return await self._pipeline.describe(context, self._category)

    async def list_tools(self, context: RequestContext) -> JsonObject:
        return (await self._pipeline.list_tools(context, self._category)).result

    async def call_tool(self, context: RequestContext, params: JsonObject) -> JsonObject:
        try:
            return (await self._pipeline.call_tool(context, self._category, params)).result
        except Refusal as refusal:
            as_result = revisions.reports_bad_arguments_as_result(context.revision or "")
            if refusal.reason is not Reason.INVALID_ARGUMENTS or not as_result:
                raise
            backend = self._pipeline.admission.backend_for(context, self._category)
            failure = ToolFailure("invalid_arguments", refusal.message)
            return backend.failure(context, params["name"], failure)

    async def forward(self, context: RequestContext, method: str, params: JsonObject) -> JsonObject:
        return (await self._pipeline.forward(context, self._category, method, params)).result

    def listen(self, subscription: Subscription) -> AbstractAsyncContextManager[JsonObject]:
        return self._pipeline.listen(subscription, self._category)

    def backends(self, context: RequestContext) -> list[Backend]:
        return [self._pipeline.admission.backend_for(context, self._category)]
