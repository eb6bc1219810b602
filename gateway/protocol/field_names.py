"""The fields of a client's messages, and the refusal of keys that fold onto them.

Unknown fields are forwarded, so "Name" beside "name" would reach an upstream unchecked.
"""

from gateway.folding import KeyTree, each, fields
from gateway.jsontext import JsonObject
from gateway.protocol import revisions
from gateway.protocol.capabilities import TASKS_EXTENSION
from gateway.protocol.errors import Reason, Refusal

_CAPABILITIES = fields(
    "elicitation", "experimental", "roots", "sampling", "tasks", extensions=fields(TASKS_EXTENSION)
)
_META = fields(
    "progressToken",
    "gateway/agent",
    "traceparent",
    "tracestate",
    revisions.META_VERSION,
    revisions.META_CLIENT,
    revisions.META_LOG_LEVEL,
    revisions.META_SUBSCRIPTION,
    **{
        revisions.META_CAPABILITIES: _CAPABILITIES,
        revisions.META_PREFIX + "related-task": fields("taskId"),
    },
)
# What a client answers to an elicitation, a sampling request or roots/list.
_CLIENT_RESULT = fields(
    "action", "content", "model", "role", "stopReason", "_meta", roots=each(fields("uri", "name"))
)
_MESSAGE = fields(
    "jsonrpc",
    "id",
    "method",
    "params",
    result=_CLIENT_RESULT,
    error=fields("code", "message", "data"),
)


def _params(*names: str, **nested: KeyTree) -> KeyTree:
    """Add the fields that the gateway reads or removes in a request of any method."""
    common = {"_meta": _META, "task": fields("ttl"), "inputResponses": each(_CLIENT_RESULT)}
    return fields("requestState", *names, **common, **nested)


_OTHER_PARAMS = _params("cursor")
_PARAMS = {
    **dict.fromkeys(("tools/call", "prompts/get"), _params("name", "arguments")),
    **dict.fromkeys(
        ("resources/read", "resources/subscribe", "resources/unsubscribe"), _params("uri")
    ),
    **dict.fromkeys(
        ("tasks/get", "tasks/result", "tasks/update", "tasks/cancel"), _params("taskId")
    ),
    "completion/complete": _params(
        ref=fields("type", "name", "uri"),
        argument=fields("name", "value"),
        context=fields("arguments"),
    ),
    "initialize": _params("protocolVersion", "clientInfo", capabilities=_CAPABILITIES),
    "logging/setLevel": _params("level"),
    "subscriptions/listen": _params(
        notifications=fields(
            "toolsListChanged",
            "promptsListChanged",
            "resourcesListChanged",
            "resourceSubscriptions",
            "taskIds",
        )
    ),
}


def check_message(message: JsonObject) -> None:
    """Check a message's own keys, and those of a response's result or error."""
    if variant := _MESSAGE.find_variant(message):
        raise Refusal(Reason.INVALID_REQUEST, f"Invalid request: {variant.advice}")


def check_params(method: str, params: JsonObject) -> None:
    """Check a request's params. A tool's arguments are checked by policy."""
    if variant := _PARAMS.get(method, _OTHER_PARAMS).find_variant(params):
        raise Refusal(Reason.INVALID_PARAMS, f"Invalid params: {variant.advice}")
