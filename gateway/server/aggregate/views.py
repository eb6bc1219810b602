"""MCP Apps at the aggregate endpoint, where a view knows only its own server's names."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

from gateway.core.backend import Backend
from gateway.core.context import RequestContext
from gateway.core.tool import Tool
from gateway.pipeline.authorization import decide_tool, granted_views
from gateway.protocol import apps
from gateway.protocol.errors import Reason, Refusal, quoted
from gateway.server.aggregate import names
from gateway.server.aggregate.fan_out import ListItem
from gateway.server.aggregate.lists import CategoryLists, MergedLists

_Tools = dict[Backend, Mapping[str, Tool]]


class ViewRouter:
    """Finds the category that a view's URI, or a tool call that a view makes, belongs to."""

    def __init__(self, lists: CategoryLists) -> None:
        self._lists = lists

    async def owners_of(self, context: RequestContext, uri: str, *, refresh: bool) -> set[str]:
        """Return the categories in which a tool that the caller may call has this view."""

        def owners(found: _Tools) -> list[Backend]:
            return [one for one in found if uri in granted_views(context, one, found[one])]

        found = await self._tools(context, owners, refresh=refresh)
        return {backend.name for backend in owners(found)}

    async def category_of_call(self, context: RequestContext, name: str) -> Backend | None:
        """Return the category whose view calls a tool by this unprefixed name, if there is one.

        A call does not say which view made it. So a name that two categories with views have is
        refused, even if only one of the two is granted: the other's view may have meant its own.
        """

        def owners(found: _Tools) -> list[Backend]:
            return [
                backend
                for backend, tools in found.items()
                if name in tools and granted_views(context, backend, tools)
            ]

        found = await self._tools(context, owners, refresh=apps.is_declared(context.capabilities))
        candidates = owners(found)
        usable = [
            backend
            for backend in candidates
            if apps.is_callable_by_views(found[backend][name].definition)
            and not decide_tool(context, backend, found[backend][name]).denied
        ]
        if usable and len(candidates) > 1:
            choices = " or ".join(names.aggregate_name(one.name, name) for one in usable)
            message = (
                f"Unknown tool: {quoted(name)}. More than one category with a view has it. "
                f"Call {choices}, or connect to /mcp/<category>."
            )
            raise Refusal(Reason.UNKNOWN_TOOL, message)
        return usable[0] if usable else None

    async def _tools(
        self, context: RequestContext, owners: Callable[[_Tools], list[Backend]], *, refresh: bool
    ) -> _Tools:
        """Return the known tools, listed again if they may be incomplete or have no owner."""
        found = await self._known_tools(context)
        if refresh and not (owners(found) and self._lists.has_cached_tools(context)):
            await self._lists.refresh_tools_after_miss(context)
            return await self._known_tools(context)
        return found

    async def _known_tools(self, context: RequestContext) -> _Tools:
        upstreams = self._lists.upstreams(context)
        return {one: await one.known_tools_for(context) or {} for one in upstreams}


def with_distinct_views(found: MergedLists) -> dict[Backend, list[ListItem]]:
    """Prefix each view's URI that another category has too, or that a missing one might have."""
    counts = Counter(
        uri
        for items in found.lists.values()
        for uri in {uri for item in items for uri in apps.view_uris(item.definition)}
    )
    if not counts:
        return found.lists

    def distinct(category: str, uri: str) -> str:
        needs_prefix = counts[uri] > 1 or found.missing or names.has_prefix(uri)
        return names.prefixed_uri(category, uri) if needs_prefix else uri

    return {
        backend: [
            ListItem(apps.with_view_uris(definition, partial(distinct, backend.name)), tool)
            for definition, tool in items
        ]
        for backend, items in found.lists.items()
    }
