"""Whether the TypeScript client can compile an outputSchema. It compiles all as it lists them."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress

from gateway import jsontext
from gateway.jsontext import JsonObject, as_object

_MAX_CACHED = 20_000
_DATA_KEYWORDS = ("const", "default", "enum", "example", "examples")
_SCHEMA_MAPS = ("$defs", "definitions", "dependencies", "patternProperties", "properties")
# The escapes, groups and quantifiers that JavaScript allows under its `u` flag.
_ESCAPE = r"\\(?:[pPu]\{[\w=]+\}|[\^$\\.*+?()\[\]{}|/dDsSwWbBfnrtvcxuk0-9])"
_JAVASCRIPT_PATTERN = re.compile(
    rf"(?:{_ESCAPE}|\[(?:{_ESCAPE}|\\-|[^\\\]])*+\]|\((?!\?[^:=!<])|\{{\d+,?\d*\}}|[^\\\[\](){{}}]|\))*+"
)

_verdicts: dict[bytes, bool] = {}


def clients_can_compile(schema: JsonObject) -> bool:
    digest = hashlib.sha256(jsontext.encode(schema)).digest()
    if digest not in _verdicts:
        if len(_verdicts) >= _MAX_CACHED:
            _verdicts.clear()
        _verdicts[digest] = _is_valid(schema) and all(map(_ajv_accepts, _subschemas(schema)))
    return _verdicts[digest]


def _is_valid(schema: JsonObject) -> bool:
    import jsonschema_rs  # late, since a gateway that never serves /mcp may not need it

    for draft in (jsonschema_rs.Draft202012Validator, jsonschema_rs.Draft7Validator):
        with suppress(ValueError, jsonschema_rs.ReferencingError):
            draft(schema, validate_formats=False, offline=True)
            return True
    return False


def _ajv_accepts(schema: JsonObject) -> bool:
    """Apply the rules that Ajv, the client's validator, has beyond those of JSON Schema."""
    if (
        "id" in schema
        or schema.get("enum") == []
        or ("nullable" in schema and "type" not in schema)
    ):
        return False
    patterns = [schema.get("pattern", ""), *as_object(schema.get("patternProperties"))]
    return all(_JAVASCRIPT_PATTERN.fullmatch(str(pattern)) for pattern in patterns)


def _subschemas(schema: JsonObject) -> Iterator[JsonObject]:
    remaining: list[object] = [schema]
    while remaining:
        value = remaining.pop()
        if isinstance(value, list):
            remaining += value
        elif isinstance(value, dict):
            yield value
            for keyword, inner in value.items():
                if keyword in _SCHEMA_MAPS:
                    remaining += as_object(inner).values()
                elif keyword not in _DATA_KEYWORDS and not keyword.startswith("x-"):
                    remaining.append(inner)
