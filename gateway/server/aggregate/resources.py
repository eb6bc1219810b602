"""Whose resource a URI is.

A URI stays as its server wrote it while only one category claims it: by listing it, by having
linked to it, or by a template that fits it. Otherwise it gets its category as a prefix.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from gateway.core.backend import Backend
from gateway.core.context import RequestContext
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import revisions
from gateway.protocol.errors import Reason, Refusal, quoted
from gateway.server.aggregate import names
from gateway.server.aggregate.fan_out import Item
from gateway.server.aggregate.lists import RESOURCES, TEMPLATES, Lists
from gateway.server.aggregate.resource_links import ResourceLinks
from gateway.storage import DATABASE_ERRORS

_MAX_LINKS = 200  # noted for one result. Any more get a prefix, which needs no note.


class Place(NamedTuple):
    category: str
    uri: str  # the server's own
    prefix: str = ""  # what the client put before it


class _Claims:
    def __init__(
        self, resources: dict[Backend, list[Item]], templates: dict[Backend, list[Item]]
    ) -> None:
        self._uris = _column(resources, "uri")
        self._templates = _column(templates, "uriTemplate")
        self.known = self._uris.keys() & self._templates.keys()

    def listing(self, uri: str) -> set[str]:
        """A completion names a template as it is written."""
        both = [*self._uris.items(), *self._templates.items()]
        return {category for category, listed in both if uri in listed}

    def fitting(self, uri: str) -> set[str]:
        return {
            category
            for category, templates in self._templates.items()
            if any(names.fits(template, uri) for template in templates)
        }

    def contest(self, category: str, template: str) -> bool:
        """Whether the template could make a URI that another category claims."""
        return any(
            is_clash(template, theirs)
            for is_clash, listed in ((names.may_overlap, self._templates), (names.fits, self._uris))
            for other in listed.keys() - {category}
            for theirs in listed[other]
        )


class Resources:
    def __init__(self, lists: Lists, links: ResourceLinks) -> None:
        self._lists = lists
        self._links = links

    async def listed(self, context: RequestContext) -> list[JsonObject]:
        found = await self._lists.others(context, RESOURCES)
        claims = Counter(uri for uris in _column(found, "uri").values() for uri in uris)
        return [
            _prefixed(one, "uri", backend.name)
            if claims[one["uri"]] > 1 or names.looks_prefixed(one["uri"])
            else one
            for backend, items in found.items()
            for one, _ in items
        ]

    async def templates(self, context: RequestContext) -> list[JsonObject]:
        resources, templates = await self._both_lists(context)
        claims = _Claims(resources, templates)
        return [
            _prefixed(one, "uriTemplate", backend.name)
            if claims.contest(backend.name, one["uriTemplate"])
            or names.may_overlap(one["uriTemplate"], names.SCHEME)
            else one
            for backend, items in templates.items()
            for one, _ in items
        ]

    async def find(self, context: RequestContext, uri: str, *, afresh: bool = True) -> Place:
        """Raises a Refusal rather than guess. Without `afresh`, no upstream is asked."""
        if names.looks_prefixed(uri):
            category, own = names.split_uri(uri)
            return Place(category, own, names.uri_prefix(category))
        upstreams = [backend.name for backend in self._lists.upstreams(context)]
        if len(upstreams) == 1:
            return Place(upstreams[0], uri)
        givers = await self._links.givers(context, uri) & set(upstreams) if upstreams else set()
        claims = self._last_seen(context)
        owners = givers | claims.listing(uri)
        if afresh and (not owners or len(claims.known) < len(self._lists.wholly_open_to(context))):
            claims = _Claims(*await self._both_lists(context))
            owners = givers | claims.listing(uri)
        owners = owners or claims.fitting(uri)
        if len(owners) != 1:
            raise _ambiguous(uri, owners) if owners else not_found(context, uri)
        return Place(owners.pop(), uri)

    async def refresh(self, context: RequestContext) -> None:
        await self._both_lists(context)

    async def keep_reachable(
        self, context: RequestContext, category: str, result: JsonObject
    ) -> JsonObject:
        """A tool's or a prompt's result, whose links will lead back to its category."""
        uris = dict.fromkeys(filter(None, map(_link_in, _blocks(result))))
        if not uris:
            return result
        plain = [uri for uri in uris if not names.looks_prefixed(uri)]
        if len(self._lists.upstreams(context)) > 1:
            plain = await self._claim(context, category, plain[:_MAX_LINKS])
        return _with_prefixes(result, category, uris.keys() - plain)

    async def _claim(self, context: RequestContext, category: str, uris: list[str]) -> list[str]:
        """Those of the URIs that can go without a prefix."""
        claims = self._last_seen(context)
        free = [uri for uri in uris if (claims.listing(uri) or claims.fitting(uri)) <= {category}]
        with suppress(*DATABASE_ERRORS):
            if free:
                await self._links.note(context, category, free)
            return free
        return []

    def _last_seen(self, context: RequestContext) -> _Claims:
        return _Claims(
            *(self._lists.last_seen(context, method) for method in (RESOURCES, TEMPLATES))
        )

    async def _both_lists(
        self, context: RequestContext
    ) -> tuple[dict[Backend, list[Item]], dict[Backend, list[Item]]]:
        return await asyncio.gather(
            self._lists.others(context, RESOURCES), self._lists.others(context, TEMPLATES)
        )


def as_asked(place: Place, result: JsonObject) -> JsonObject:
    """What was read, under the kind of URI that it was asked for by."""
    if not place.prefix or not isinstance(contents := result.get("contents"), list):
        return result
    return result | {"contents": [_prefixed(part, "uri", place.category) for part in contents]}


def not_found(context: RequestContext, uri: str) -> Refusal:
    is_modern = context.revision == revisions.MODERN
    return Refusal(
        Reason.INVALID_PARAMS if is_modern else Reason.UNKNOWN_RESOURCE,
        f"Resource not found: {quoted(uri)}. If a category has it unlisted, "
        f"put {names.uri_prefix('<category>')} before it.",
        data={"uri": uri[:2000]},
    )


def _ambiguous(uri: str, owners: set[str]) -> Refusal:
    choices = " or ".join(names.uri_prefix(category) + quoted(uri) for category in sorted(owners))
    message = f"Invalid params: more than one category has this resource. Ask for {choices}"
    return Refusal(Reason.INVALID_PARAMS, message)


def _column(found: dict[Backend, list[Item]], key: str) -> dict[str, set[str]]:
    return {backend.name: {one[key] for one, _ in items} for backend, items in found.items()}


def _prefixed(holder: JsonObject, key: str, category: str) -> JsonObject:
    uri = as_object(holder).get(key)
    return holder | {key: names.uri_prefix(category) + uri} if isinstance(uri, str) else holder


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
    """A copy: the call log may still hold the result as it came."""

    def changed(block: JsonObject) -> JsonObject:
        if _link_in(block) not in uris:
            return block
        if block["type"] == "resource":
            return block | {"resource": _prefixed(block["resource"], "uri", category)}
        return _prefixed(block, "uri", category)

    if not uris:
        return result
    if not isinstance(result.get("messages"), list):
        return result | {"content": list(map(changed, result["content"]))}
    messages = [
        one | {"content": changed(one["content"])} if "content" in as_object(one) else one
        for one in result["messages"]
    ]
    return result | {"messages": messages}
