"""A client's standing wish to hear of changes, outside any one call."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway.core.context import RequestContext
from gateway.jsontext import JsonObject, as_object

TOOL_CHANGES = "toolsListChanged"
RESOURCE_UPDATES = "resourceSubscriptions"
TASK_UPDATES = "taskIds"
# A notification, and the field of a filter that asks for it.
LIST_CHANGES = {
    "notifications/tools/list_changed": TOOL_CHANGES,
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
}


@dataclass(slots=True, eq=False)
class Subscription:
    context: RequestContext
    wanted: JsonObject  # a filter, as in subscriptions/listen
    deliver: Callable[[JsonObject, int], None]  # a notification and its size
    # The GET stream of an older revision, which also carries logs and the server's requests.
    is_session_stream: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)  # set by the service


def stream_address(session_id: str) -> str:
    """Where in the mailbox a session's GET stream waits."""
    return f"stream:{session_id}"


def with_uri_prefix(prefix: str, update: JsonObject) -> JsonObject:
    """A resource's update, under the URI that its client knows."""
    uri = as_object(update.get("params")).get("uri")
    if not prefix or not isinstance(uri, str):
        return update
    return update | {"params": update["params"] | {"uri": prefix + uri}}
