"""A client's subscription to change notifications."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway.core.context import RequestContext
from gateway.jsontext import JsonObject, as_object

TOOL_CHANGES = "toolsListChanged"
RESOURCE_UPDATES = "resourceSubscriptions"
TASK_UPDATES = "taskIds"
# Each list's notification, and the field of a filter that subscribes to it.
LIST_CHANGES = {
    "notifications/tools/list_changed": TOOL_CHANGES,
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
}


@dataclass(slots=True, eq=False)
class Subscription:
    """Which notifications a client wants outside its calls, and where to deliver them."""

    context: RequestContext
    wanted: JsonObject  # a filter, as in subscriptions/listen
    deliver: Callable[[JsonObject, int], None]  # takes a notification and its size in bytes
    # A legacy session's GET stream, which also carries log messages and the server's requests.
    is_session_stream: bool = False
    is_requested: bool = False  # by subscriptions/listen, which the call log records
    ended: asyncio.Event = field(default_factory=asyncio.Event)  # set by the backend


def stream_address(session_id: str) -> str:
    """Return the mailbox address of a session's GET stream."""
    return f"stream:{session_id}"


def with_uri_prefix(prefix: str, update: JsonObject) -> JsonObject:
    """Return a resource's update with the URI that the client subscribed to."""
    uri = as_object(update.get("params")).get("uri")
    if not prefix or not isinstance(uri, str):
        return update
    return update | {"params": update["params"] | {"uri": prefix + uri}}
