"""What differs between the eras, as pure functions. Whatever is not named here passes untouched."""

import secrets

from gateway import jsontext
from gateway.jsontext import JsonObject, as_object, without
from gateway.protocol import revisions
from gateway.protocol.capabilities import TASKS_EXTENSION, without_tasks
from gateway.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS

META_AGENT = "gateway/agent"
URL_ELICITATION_REQUIRED = -32042

_NEEDS = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}
_TASK_METHODS = ("tasks/get", "tasks/result", "tasks/list", "tasks/cancel")
_CARRIED = ("tools", "prompts", "resources", "logging", "completions")
# Any other extension may need methods that the gateway refuses.
_CARRIED_EXTENSIONS = ("io.modelcontextprotocol/ui",)
_MODERN_ENVELOPE = ("resultType", "ttlMs", "cacheScope")
_OURS_TO_SET = frozenset(
    {
        revisions.META_VERSION,
        revisions.META_CAPABILITIES,
        revisions.META_LOG_LEVEL,
        META_AGENT,
        "progressToken",
    }
)
_RETIRED_CODES = {-32002: INVALID_PARAMS, URL_ELICITATION_REQUIRED: INTERNAL_ERROR}


def may_ask(method: str, capabilities: JsonObject) -> bool:
    needed = "tasks" if method in _TASK_METHODS else _NEEDS.get(method)
    return needed is not None and needed in capabilities


def can_be_asked(capabilities: JsonObject) -> bool:
    return not capabilities.keys().isdisjoint(_NEEDS.values())


def client_capabilities(declared: JsonObject, *, roots: bool, same_era: bool) -> JsonObject:
    """What the server is told that the client can do."""
    told = {name: value for name, value in declared.items() if roots or name != "roots"}
    return told if same_era else without_tasks(told)


def server_capabilities(declared: JsonObject, *, same_era: bool) -> JsonObject:
    """What the client is told that the server can do."""
    carried = (*_CARRIED, "tasks") if same_era else _CARRIED
    told = {name: value for name, value in declared.items() if name in carried}
    known = (*_CARRIED_EXTENSIONS, TASKS_EXTENSION) if same_era else _CARRIED_EXTENSIONS
    extensions = {k: v for k, v in as_object(declared.get("extensions")).items() if k in known}
    if declared.get("experimental") == {}:
        told["experimental"] = {}
    return told | {"extensions": extensions} if extensions else told


def request_params(params: JsonObject, *, modern: bool, same_era: bool, roots: bool) -> JsonObject:
    """A client's params without what only the gateway may say. The link adds its own."""
    sent = without(params, "_meta", "requestState")
    if meta := params.get("_meta"):
        kept = {key: value for key, value in as_object(meta).items() if key not in _OURS_TO_SET}
        if not modern:
            kept.pop(revisions.META_CLIENT, None)
        if kept:
            sent["_meta"] = kept
    if not same_era:
        sent = without(sent, "task", "inputResponses")
    if not roots and isinstance(responses := sent.get("inputResponses"), dict):
        # A stateless server takes an answer to a question that it never asked.
        sent["inputResponses"] = {k: v for k, v in responses.items() if "roots" not in as_object(v)}
    return sent


def result_for_legacy(result: JsonObject) -> JsonObject:
    older = without(result, *_MODERN_ENVELOPE, "_meta")
    if meta := without(as_object(result.get("_meta")), revisions.META_SERVER):
        older["_meta"] = meta
    # Older clients refuse structured content that is not an object.
    if not isinstance(older.get("structuredContent", {}), dict):
        text = jsontext.encode_text(older.pop("structuredContent"))
        older["content"] = older.get("content") or [{"type": "text", "text": text}]
    return older


def tool_for_legacy(definition: JsonObject) -> JsonObject:
    """One such schema would make an older client refuse the whole list."""
    schema = definition.get("outputSchema")
    is_fit = schema is None or as_object(schema).get("type") == "object"
    return definition if is_fit else without(definition, "outputSchema")


def error_for_modern(error: JsonObject) -> JsonObject:
    code = error.get("code")
    return error | {"code": _RETIRED_CODES.get(code, code)} if type(code) is int else error


def question_for_legacy(params: JsonObject) -> JsonObject:
    if params.get("mode") == "url":
        return {"elicitationId": secrets.token_hex(8), **params}
    return params


def question_for_modern(method: str, params: JsonObject) -> JsonObject:
    return {"method": method, "params": without(params, "elicitationId", "task")}
