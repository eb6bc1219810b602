"""The methods that a category may serve besides its tools. Any other is refused."""

from gateway.protocol import errors, revisions

_IN_BOTH_ERAS = {
    "completion/complete",
    "prompts/get",
    "prompts/list",
    "resources/list",
    "resources/read",
    "resources/templates/list",
    "tasks/cancel",
    "tasks/get",
}
FORWARDED_MODERN = frozenset({*_IN_BOTH_ERAS, "tasks/update"})
FORWARDED_LEGACY = frozenset(
    {
        *_IN_BOTH_ERAS,
        "logging/setLevel",
        "resources/subscribe",
        "resources/unsubscribe",
        "tasks/list",
        "tasks/result",
    }
)
# These do a caller's work, and may be answered `input_required`.
TAKES_INPUT = frozenset({"tools/call", "prompts/get", "resources/read"})
# These serve a caller's own calls, and so need no grant for the whole category.
CALLER_SCOPED_PREFIXES = ("logging/", "tasks/")

_MODERN_STATUS = {
    errors.METHOD_NOT_FOUND: 404,
    errors.HEADER_MISMATCH: 400,
    errors.MISSING_CAPABILITY: 400,
    errors.UNSUPPORTED_VERSION: 400,
}

# A list method, the field that holds its items, and the field that identifies an item.
LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
    "tasks/list": ("tasks", "taskId"),
}


def status_of(code: object, revision: str | None) -> int:
    """Return the HTTP status for an upstream's error code."""
    if revision == revisions.MODERN and isinstance(code, int):
        return _MODERN_STATUS.get(code, 200)
    return 200
