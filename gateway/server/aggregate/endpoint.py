"""The endpoint itself: it finds the category that a request means, and hands it to the pipeline."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from gateway.catalog import Catalog
from gateway.core.backend import Backend, Description
from gateway.core.context import RequestContext
from gateway.core.subscription import Subscription
from gateway.core.tool import ToolFailure
from gateway.errors import did_you_mean
from gateway.jsontext import JsonObject, as_object, without
from gateway.pipeline import Pipeline
from gateway.pipeline.authorization import callable_tools
from gateway.protocol.capabilities import without_tasks
from gateway.protocol.errors import (
    METHOD_NOT_FOUND,
    Reason,
    Refusal,
    RemoteError,
    quoted,
    unknown_method,
)
from gateway.protocol.log_levels import checked_level
from gateway.server.aggregate import names
from gateway.server.aggregate.description import introduce
from gateway.server.aggregate.fan_out import FanOut, Item, detached
from gateway.server.aggregate.lists import PROMPTS, RESOURCES, TEMPLATES, Lists
from gateway.server.aggregate.resource_links import ResourceLinks
from gateway.server.aggregate.resources import Place, Resources, as_asked, not_found
from gateway.server.aggregate.subscriptions import LateLists, Listening
from gateway.server.endpoint import CategoryEndpoint
from gateway.storage.mailbox import Mailbox


class AggregateEndpoint:
    """One for each worker, since it remembers what each caller last saw."""

    def __init__(
        self, pipeline: Pipeline, catalog: Catalog, mailbox: Mailbox, links: ResourceLinks
    ) -> None:
        self._pipeline = pipeline
        self._late = LateLists(mailbox)
        self._catalog = catalog
        self._gatherer = FanOut(self._late.announce)
        self._lists = Lists(pipeline, self._gatherer)
        self._resources = Resources(self._lists, links)

    @property
    def name(self) -> str:
        return self._catalog.settings.name

    async def describe(self, context: RequestContext) -> Description:
        said = await self._lists.introductions(_without_tasks(context))
        return introduce(said, self._lists.wholly_open_to(context))

    async def list_tools(self, context: RequestContext) -> JsonObject:
        tools = _renamed(await self._lists.tools(_without_tasks(context)))
        return {"tools": [tool for tool in tools if not _needs_task(tool)]}

    async def call_tool(self, context: RequestContext, params: JsonObject) -> JsonObject:
        name = params.get("name")
        if not isinstance(name, str):
            raise Refusal(Reason.INVALID_PARAMS, 'Invalid params: "name" must name a tool.')
        category, own = names.split_name(name)
        backend = self._catalog.categories.get(category)
        if backend is None:
            raise Refusal(Reason.UNKNOWN_TOOL, await self._unknown_tool(context, name))
        _without_tasks(context)
        if names.is_hashed(own):
            own = await self._own_tool(context, backend, name) or own
        params = without(params, "task") | {"name": own}
        try:
            with _within(context, category):
                result = await CategoryEndpoint(self._pipeline, category, self.name).call_tool(
                    context, params
                )
        except Refusal as refusal:
            if refusal.reason is Reason.UNKNOWN_TOOL and refusal.detail is None:
                refusal.message = await self._unknown_tool(context, name)
            raise
        return await self._resources.keep_reachable(context, category, result)

    async def forward(self, context: RequestContext, method: str, params: JsonObject) -> JsonObject:
        _without_tasks(context)
        if method == PROMPTS:
            return {"prompts": _renamed(await self._lists.others(context, PROMPTS))}
        if method == RESOURCES:
            return {"resources": await self._resources.listed(context)}
        if method == TEMPLATES:
            return {"resourceTemplates": await self._resources.templates(context)}
        if method == "prompts/get":
            category, params = await self._aim_at_prompt(context, params)
            result = await self._send(context, category, method, params)
            return await self._resources.keep_reachable(context, category, result)
        if method.startswith("resources/"):
            return await self._about_resource(context, method, params)
        if method == "completion/complete":
            return await self._complete(context, params)
        if method == "logging/setLevel":
            checked_level(params.get("level"))
            upstreams = self._lists.upstreams(context)
            await self._gatherer.tell_all(
                self._set_level(context, one, params) for one in upstreams
            )
            return {}
        raise unknown_method(method)

    @asynccontextmanager
    async def listen(self, subscription: Subscription) -> AsyncIterator[JsonObject]:
        _without_tasks(subscription.context)
        listening = Listening(
            self._pipeline, self._catalog, self._lists, self._resources, subscription
        )
        with self._late.heard_by(subscription):
            async with listening.running() as honoured:
                yield honoured

    def backends(self, context: RequestContext) -> list[Backend]:
        return self._lists.open_to(_without_tasks(context))

    async def close(self) -> None:
        await self._gatherer.close()

    async def _send(
        self, context: RequestContext, category: str, method: str, params: JsonObject
    ) -> JsonObject:
        with _within(context, category):
            return (await self._pipeline.forward(context, category, method, params)).result

    async def _own_tool(self, context: RequestContext, backend: Backend, name: str) -> str | None:
        if own := names.own_name(name, await backend.known_tools() or ()):
            return own
        # Whatever stops the list will stop the call too, and be logged there.
        with suppress(Refusal, RemoteError, ToolFailure):
            listed, _ = await self._pipeline.list_tools(context, backend.name)
            candidates = [tool.name for tool in listed] + list(await backend.known_tools() or ())
            return names.own_name(name, candidates)
        return None

    async def _unknown_tool(self, context: RequestContext, name: str) -> str:
        usable = {
            names.aggregate_name(backend.name, tool.name): tool.name
            for backend in self._lists.open_to(context)
            for tool in callable_tools(context, backend, await backend.known_tools() or {})
        }
        usable.pop(name, None)
        unprefixed = [combined for combined, own in usable.items() if own == name]
        hint = f" Did you mean '{unprefixed[0]}'?" if unprefixed else did_you_mean(name, usable)
        return f"Unknown tool: {quoted(name)}{'.' if hint else ''}{hint}"

    async def _aim_at_prompt(
        self, context: RequestContext, holder: JsonObject
    ) -> tuple[str, JsonObject]:
        """The category, and the holder of a prompt's name with the server's own name in it."""
        name = holder.get("name")
        category, own = names.split_name(name if isinstance(name, str) else "")
        if category not in self._catalog.categories:
            raise Refusal(Reason.INVALID_PARAMS, f"Unknown prompt: {quoted(name)}")
        if names.is_hashed(own):
            found = await self._lists.others(context, PROMPTS, only=category)
            listed = (prompt["name"] for items in found.values() for prompt, _ in items)
            own = names.own_name(str(name), listed) or own
        return category, holder | {"name": own}

    async def _about_resource(
        self, context: RequestContext, method: str, params: JsonObject
    ) -> JsonObject:
        place = await self._find(context, params)
        context.uri_prefix = place.prefix
        result = await self._send(context, place.category, method, params | {"uri": place.uri})
        return as_asked(place, result)

    async def _complete(self, context: RequestContext, params: JsonObject) -> JsonObject:
        reference = as_object(params.get("ref"))
        if reference.get("type") == "ref/prompt":
            category, reference = await self._aim_at_prompt(context, reference)
        else:
            place = await self._find(context, reference)
            category, reference = place.category, reference | {"uri": place.uri}
        try:
            params = params | {"ref": reference}
            return await self._send(context, category, "completion/complete", params)
        except RemoteError as remote:
            if remote.code != METHOD_NOT_FOUND:
                raise
            return {"completion": {"values": []}}  # it was advertised for another category

    async def _find(self, context: RequestContext, holder: JsonObject) -> Place:
        if not isinstance(uri := holder.get("uri"), str):
            raise Refusal(Reason.INVALID_PARAMS, 'Invalid params: "uri" must be a string.')
        place = await self._resources.find(context, uri)
        backend = self._catalog.categories.get(place.category)
        if backend is None or backend.tools_only:
            raise not_found(context, uri)
        return place

    async def _set_level(
        self, context: RequestContext, backend: Backend, params: JsonObject
    ) -> None:
        context = detached(context)
        with suppress(Refusal, RemoteError, ToolFailure):
            if "logging" in (await self._lists.description(context, backend)).capabilities:
                await self._pipeline.forward(context, backend.name, "logging/setLevel", params)


@contextmanager
def _within(context: RequestContext, category: str) -> Iterator[None]:
    """A category's closed door refuses one request: on 401 or 403 a client would drop them all."""
    context.routed_to = category
    try:
        yield
    except Refusal as refusal:
        if refusal.reason is Reason.FORBIDDEN:
            refusal.reason = Reason.TOOL_FORBIDDEN
        elif refusal.reason is Reason.UNAUTHENTICATED and context.credential is None:
            refusal.reason = Reason.TOOL_NEEDS_KEY
        elif refusal.reason is Reason.UNKNOWN_CATEGORY:  # a reload has just removed it
            refusal.reason = Reason.UNKNOWN_TOOL
        raise


def _without_tasks(context: RequestContext) -> RequestContext:
    """A task's id does not say whose it is, so no upstream is told that the client takes tasks."""
    if context.capabilities:
        context.capabilities = without_tasks(context.capabilities)
    return context


def _needs_task(tool: JsonObject) -> bool:
    return as_object(tool.get("execution")).get("taskSupport") == "required"


def _renamed(found: dict[Backend, list[Item]]) -> list[JsonObject]:
    named: dict[str, JsonObject] = {}
    for backend, items in found.items():
        for definition, _ in items:
            name = names.aggregate_name(backend.name, definition["name"])
            named.setdefault(name, definition | {"name": name})
    return list(named.values())
