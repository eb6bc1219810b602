"""Whether arguments can be checked against a schema without holding up the worker.

With `$ref`, the work can double at each level of the schema or of the arguments, and the
validator cannot be interrupted.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from gateway.jsontext import JsonObject, as_object, encode_text

_MAX_STEPS = 10_000
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_FOR_THE_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_FOR_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_FOR_MEMBERS = ("additionalProperties", "unevaluatedProperties")


def has_references(schema: JsonObject) -> bool:
    text = encode_text(schema)
    return any(f'"{keyword}":' in text for keyword in _REFERENCES)


def is_affordable(schema: JsonObject, arguments: JsonObject) -> bool:
    """Counts the pairs of a subschema and a value that a validator could visit."""
    pending = [iter([(schema, arguments)])]
    steps = 0
    while pending and steps < _MAX_STEPS:
        pair = next(pending[-1], None)
        if pair is None:
            pending.pop()
            continue
        steps += 1
        if isinstance(pair[0], dict):
            pending.append(_applied(schema, *pair))
    return not pending


def _applied(root: JsonObject, part: JsonObject, value: Any) -> Iterator[tuple[Any, Any]]:
    for keyword, inner in part.items():
        if keyword in _REFERENCES:
            yield target_of(root, inner), value
        elif keyword in _FOR_THE_VALUE:
            yield from ((one, value) for one in _each(inner))
        elif keyword in ("dependentSchemas", "dependencies"):
            yield from ((one, value) for one in as_object(inner).values())
        elif keyword in _FOR_ITEMS and isinstance(value, list):
            yield from ((one, item) for one in _each(inner) for item in value)
        elif isinstance(value, dict):
            yield from _for_members(keyword, inner, value)


def _for_members(keyword: str, inner: Any, value: JsonObject) -> Iterator[tuple[Any, Any]]:
    if keyword == "properties":
        yield from ((one, value[name]) for name, one in as_object(inner).items() if name in value)
    elif keyword == "propertyNames":
        yield from ((inner, name) for name in value)
    elif keyword == "patternProperties":
        yield from ((one, member) for one in as_object(inner).values() for member in value.values())
    elif keyword in _FOR_MEMBERS:
        yield from ((inner, member) for member in value.values())


def _each(inner: Any) -> list[Any]:
    return inner if isinstance(inner, list) else [inner]


def target_of(root: JsonObject, reference: object) -> Any:
    """Any reference but a pointer from the root is taken for an endless one."""
    found: Any = root
    start, *names = unquote(str(reference)).split("/")
    try:
        for name in names:
            key = name.replace("~1", "/").replace("~0", "~")
            found = found[int(key) if isinstance(found, list) else key]
    except (LookupError, TypeError, ValueError):
        start = ""
    return found if start == "#" else {"$ref": ""}
