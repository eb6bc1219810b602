"""Routing a resource URI to its category.

A URI stays as its upstream wrote it while only one category owns it: by listing it, by having
linked to it, or by a template that matches it. Otherwise it gets its category as a prefix.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from gateway.core.backend import Backend
from gateway.core.context import RequestContext
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import apps, revisions
from gateway.protocol.errors import Reason, Refusal, quoted
from gateway.server.aggregate import names
from gateway.server.aggregate.fan_out import ListItem
from gateway.server.aggregate.lists import RESOURCES, TEMPLATES, CategoryLists, MergedLists
from gateway.server.aggregate.repair import is_absolute_uri
from gateway.server.aggregate.resource_links import ResourceLinks
from gateway.server.aggregate.views import ViewRouter
from gateway.storage import DATABASE_ERRORS

_MAX_LINKS = 200  # stored for one result; any more get a prefix, which needs no storage


class ResourceRoute(NamedTuple):
    """The category that a client's URI leads to, and the URI to send there."""

    category: str
    uri: str  # the upstream's own
    prefix: str = ""  # what the client put before it


class _UriIndex:
    """The URIs and templates that each category lists."""

    def __init__(
        self, resources: dict[Backend, list[ListItem]], templates: dict[Backend, list[ListItem]]
    ) -> None:
        self._uris = _values_by_category(resources, "uri")
        self._templates = _values_by_category(templates, "uriTemplate")
        self.known = self._uris.keys() & self._templates.keys()

    def listed_by(self, uri: str) -> set[str]:
        """Return the categories that list the URI. Templates count, since completions name them."""
        both = [*self._uris.items(), *self._templates.items()]
        return {category for category, listed in both if uri in listed}

    def matched_by(self, uri: str) -> set[str]:
        return {
            category
            for category, templates in self._templates.items()
            if any(names.matches_template(template, uri) for template in templates)
        }

    def conflicts(self, category: str, template: str) -> bool:
        """Return whether the template could produce a URI that another category owns."""
        return any(
            overlaps(template, theirs)
            for overlaps, listed in (
                (names.may_overlap, self._templates),
                (names.matches_template, self._uris),
            )
            for other in listed.keys() - {category}
            for theirs in listed[other]
        )


class ResourceRouter:
    """Merges the categories' resource lists, and resolves URIs back to their categories."""

    def __init__(self, lists: CategoryLists, links: ResourceLinks, views: ViewRouter) -> None:
        self._views = views
        self._lists = lists
        self._links = links

    async def listed(self, context: RequestContext) -> JsonObject:
        found = await self._lists.items(context, RESOURCES)
        by_category = _values_by_category(found.lists, "uri")
        counts = Counter(uri for uris in by_category.values() for uri in uris)
        resources = [
            _prefixed(one, "uri", backend.name)
            if counts[one["uri"]] > 1
            or names.has_prefix(one["uri"])
            or not is_absolute_uri(one["uri"])
            else one
            for backend, items in found.lists.items()
            for one, _ in items
        ]
        return found.result(RESOURCES, resources)

    async def templates(self, context: RequestContext) -> JsonObject:
        resources, found = await self._both_lists(context, after_miss=False)
        index = _UriIndex(resources.lists, found.lists)
        templates = [
            _prefixed(one, "uriTemplate", backend.name)
            if index.conflicts(backend.name, one["uriTemplate"])
            or names.may_overlap(one["uriTemplate"], names.SCHEME)
            or names.has_prefix(one["uriTemplate"])
            else one
            for backend, items in found.lists.items()
            for one, _ in items
        ]
        return found.result(TEMPLATES, templates)

    async def resolve(
        self, context: RequestContext, uri: str, *, refresh: bool = True
    ) -> ResourceRoute:
        """Resolve a URI, or raise a Refusal rather than guess. Only `refresh` asks upstreams."""
        if names.has_prefix(uri):
            category, own = names.split_uri(uri)
            return ResourceRoute(category, own, uri.removesuffix(own))
        upstreams = [backend.name for backend in self._lists.upstreams(context)]
        if len(upstreams) == 1:
            return ResourceRoute(upstreams[0], uri)
        if apps.is_view_uri(uri):  # a server need not list its views
            viewers = await self._views.owners_of(context, uri, refresh=refresh)
            if len(viewers) > 1:
                raise _ambiguous(uri, viewers)
            if viewers:
                return ResourceRoute(viewers.pop(), uri)
        linked = (
            await self._links.categories_for(context, uri) & set(upstreams) if upstreams else set()
        )
        index = self._cached_index(context)
        owners = linked | index.listed_by(uri)
        if refresh and (
            not owners or len(index.known) < len(self._lists.fully_granted_to(context))
        ):
            index = await self.refresh(context)
            owners = linked | index.listed_by(uri)
        owners = owners or index.matched_by(uri)
        if len(owners) != 1:
            raise _ambiguous(uri, owners) if owners else not_found(context, uri)
        return ResourceRoute(owners.pop(), uri)

    async def refresh(self, context: RequestContext) -> _UriIndex:
        """Read the lists again to resolve a URI, as often as misses may cause that."""
        resources, templates = await self._both_lists(context, after_miss=True)
        return _UriIndex(resources.lists, templates.lists)

    async def route_links(
        self, context: RequestContext, category: str, result: JsonObject
    ) -> JsonObject:
        """Return a tool's or a prompt's result with links that resolve back to its category."""
        uris = dict.fromkeys(filter(None, map(_link_in, _blocks(result))))
        if not uris:
            return result
        unprefixed = [uri for uri in uris if not names.has_prefix(uri)]
        if len(self._lists.upstreams(context)) > 1:
            unprefixed = await self._record_links(context, category, unprefixed[:_MAX_LINKS])
        return _with_prefixes(result, category, uris.keys() - unprefixed)

    async def _record_links(
        self, context: RequestContext, category: str, uris: list[str]
    ) -> list[str]:
        """Store the URIs that need no prefix, and return them."""
        index = self._cached_index(context)
        unambiguous = [
            uri for uri in uris if (index.listed_by(uri) or index.matched_by(uri)) <= {category}
        ]
        with suppress(*DATABASE_ERRORS):
            if unambiguous:
                await self._links.record(context, category, unambiguous)
            return unambiguous
        return []

    def _cached_index(self, context: RequestContext) -> _UriIndex:
        return _UriIndex(
            *(self._lists.cached(context, method) for method in (RESOURCES, TEMPLATES))
        )

    async def _both_lists(
        self, context: RequestContext, *, after_miss: bool
    ) -> tuple[MergedLists, MergedLists]:
        return await asyncio.gather(
            self._lists.items(context, RESOURCES, after_miss=after_miss),
            self._lists.items(context, TEMPLATES, after_miss=after_miss),
        )


def with_requested_prefix(route: ResourceRoute, result: JsonObject) -> JsonObject:
    """Return a read's result with the same URI prefix that the client used."""
    if not route.prefix or not isinstance(contents := result.get("contents"), list):
        return result

    def rewrite(part: JsonObject) -> JsonObject:
        uri = as_object(part).get("uri")
        return part | {"uri": route.prefix + uri} if isinstance(uri, str) else part

    return result | {"contents": list(map(rewrite, contents))}


def not_found(context: RequestContext, uri: str) -> Refusal:
    is_modern = context.revision == revisions.MODERN
    return Refusal(
        Reason.INVALID_PARAMS if is_modern else Reason.UNKNOWN_RESOURCE,
        f"Resource not found: {quoted(uri)}. If a category has it unlisted, "
        f"put {names.uri_prefix('<category>')} before it.",
        data={"uri": uri[:2000]},
    )


def _ambiguous(uri: str, owners: set[str]) -> Refusal:
    choices = " or ".join(names.prefixed_uri(category, quoted(uri)) for category in sorted(owners))
    message = f"Invalid params: more than one category has this resource. Ask for {choices}"
    return Refusal(Reason.INVALID_PARAMS, message)


def _values_by_category(found: dict[Backend, list[ListItem]], key: str) -> dict[str, set[str]]:
    return {backend.name: {one[key] for one, _ in items} for backend, items in found.items()}


def _prefixed(item: JsonObject, key: str, category: str) -> JsonObject:
    uri = as_object(item).get(key)
    return item | {key: names.prefixed_uri(category, uri)} if isinstance(uri, str) else item


def _blocks(result: JsonObject) -> list[object]:
    content, messages = result.get("content"), result.get("messages")
    if isinstance(messages, list):
        return [as_object(message).get("content") for message in messages]
    return content if isinstance(content, list) else []


def _link_in(block: object) -> str | None:
    block = as_object(block)
    if block.get("type") not in ("resource_link", "resource"):
        return None
    uri = as_object(block.get("resource") if block["type"] == "resource" else block).get("uri")
    return uri if isinstance(uri, str) else None


def _with_prefixes(result: JsonObject, category: str, uris: set[str]) -> JsonObject:
    """Return a copy, since the call log may still refer to the original result."""

    def rewrite(block: JsonObject) -> JsonObject:
        if _link_in(block) not in uris:
            return block
        if block["type"] == "resource":
            return block | {"resource": _prefixed(block["resource"], "uri", category)}
        return _prefixed(block, "uri", category)

    if not uris:
        return result
    if not isinstance(result.get("messages"), list):
        return result | {"content": list(map(rewrite, result["content"]))}
    messages = [
        one | {"content": rewrite(one["content"])} if "content" in as_object(one) else one
        for one in result["messages"]
    ]
    return result | {"messages": messages}
