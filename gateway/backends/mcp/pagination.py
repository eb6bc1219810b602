"""Reading every page of an upstream's list."""

from collections.abc import Mapping

from gateway import jsontext
from gateway.backends.mcp.errors import UpstreamError, too_large
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.jsontext import JsonObject, without
from gateway.protocol.errors import RemoteError
from gateway.protocol.methods import LISTS

_MAX_PAGES = 10_000


async def list_all(
    session: UpstreamSession,
    method: str,
    params: JsonObject,
    channel: ClientChannel | None,
    headers: Mapping[str, str],
    max_bytes: int,
) -> JsonObject:
    """Return the first page, with the items of all pages. A repeated cursor ends the list."""
    field, key = LISTS[method]
    first = page = await session.request(method, params, channel, headers)
    items: list[object] = []
    seen: set[str] = set()
    cursors: set[str] = set()
    size = 0
    while True:
        page_items = page.get(field)
        if not isinstance(page_items, list):
            raise UpstreamError(f"answered {method} with no list")
        cursor = page.get("nextCursor")
        if page is first and not isinstance(cursor, str):
            return without(first, "nextCursor")
        names = [repr(jsontext.as_object(item).get(key)) for item in page_items]
        items += [item for item, name in zip(page_items, names, strict=True) if name not in seen]
        seen.update(names)
        if isinstance(first.get("ttlMs"), int) and isinstance(page.get("ttlMs"), int):
            first["ttlMs"] = min(first["ttlMs"], page["ttlMs"])  # each page has its own
        if not isinstance(cursor, str) or cursor in cursors:
            return without(first, "nextCursor") | {field: items}
        cursors.add(cursor)
        size += len(jsontext.encode(page))
        if size > max_bytes:
            raise too_large(max_bytes)
        if len(cursors) > _MAX_PAGES:
            raise UpstreamError(f"answered {method} with more than {_MAX_PAGES} pages")
        try:
            page = await session.request(method, params | {"cursor": cursor}, channel, headers)
        except RemoteError:
            if cursor:
                raise
            page = {field: []}  # an empty cursor is valid, but this server meant "no more"
