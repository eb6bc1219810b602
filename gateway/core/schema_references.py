"""Following a `$ref` within one JSON Schema."""

from typing import Any
from urllib.parse import unquote

from gateway.jsontext import JsonObject

REFERENCE_KEYWORDS = ("$ref", "$dynamicRef", "$recursiveRef")


def resolve_reference(root: JsonObject, reference: object) -> Any:
    """Resolve a JSON pointer from the root. Return None if it dangles or is of another kind."""
    found: Any = root
    start, *names = unquote(str(reference)).split("/")
    try:
        for name in names:
            key = name.replace("~1", "/").replace("~0", "~")
            found = found[int(key) if isinstance(found, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return found if start == "#" else None
