"""Reading a server's list to its end."""

from collections.abc import Mapping

from gateway import jsontext
from gateway.backends.mcp.errors import UpstreamError, too_large
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.jsontext import JsonObject, without
from gateway.protocol.errors import RemoteError
from gateway.protocol.methods import LISTS

_MAX_PAGES = 10_000


async def whole_list(
    link: UpstreamSession,
    method: str,
    params: JsonObject,
    audience: ClientChannel | None,
    headers: Mapping[str, str],
    most_bytes: int,
) -> JsonObject:
    """The first page, holding the items of all. A cursor that repeats ends the list."""
    field, key = LISTS[method]
    first = page = await link.request(method, params, audience, headers)
    items: list[object] = []
    earlier: set[str] = set()
    cursors: set[str] = set()
    size = 0
    while True:
        found = page.get(field)
        if not isinstance(found, list):
            raise UpstreamError(f"answered {method} with no list")
        names = [repr(jsontext.as_object(item).get(key)) for item in found]
        items += [item for item, name in zip(found, names, strict=True) if name not in earlier]
        earlier.update(names)
        cursor = page.get("nextCursor")
        if not isinstance(cursor, str) or cursor in cursors:
            return without(first, "nextCursor") | {field: items}
        cursors.add(cursor)
        size += len(jsontext.encode(page))
        if size > most_bytes:
            raise too_large(most_bytes)
        if len(cursors) > _MAX_PAGES:
            raise UpstreamError(f"answered {method} with more than {_MAX_PAGES} pages")
        try:
            page = await link.request(method, params | {"cursor": cursor}, audience, headers)
        except RemoteError:
            if cursor:
                raise
            page = {field: []}  # an empty cursor is a valid one, but this server meant "no more"
