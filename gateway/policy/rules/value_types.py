"""What a JSON Schema says about the values that a rule can meet.

The answer may be wider than the schema, but never narrower: a keyword that is not understood
restricts nothing. So what is impossible for these types is impossible for every valid call.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from gateway.jsontext import JsonObject, as_object

_JSON_KINDS = {
    "null": ("null",),
    "boolean": ("bool",),
    "integer": ("int",),
    "number": ("int", "double"),
    "string": ("string",),
    "array": ("list",),
    "object": ("map",),
}
_PYTHON_KINDS = {
    type(None): "null",
    bool: "bool",
    int: "int",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
}
NUMBERS = frozenset({"int", "double"})
_MAX_SUBSCHEMAS = 200  # to read for one value; a schema can refer to itself
_MAX_DEPTH = 20
_MAX_VARIANTS = 200


@dataclass(frozen=True, slots=True, eq=False)
class Variant:
    """One type that a value may have."""

    kind: str  # CEL's name for the type; `int` includes `uint`
    values: tuple[object, ...] | None = None  # the only possible ones, if they are known
    schemas: tuple[JsonObject, ...] = ()  # all of these describe a list's or a map's members
    items: "ValueType | None" = None  # of a list that the rule builds


ValueType = tuple[Variant, ...]


def of_kinds(*kinds: str) -> ValueType:
    return tuple(Variant(kind) for kind in kinds)


ANY = of_kinds(*_PYTHON_KINDS.values(), "timestamp", "duration", "type")


def kinds_of(value_type: ValueType) -> frozenset[str]:
    return frozenset(variant.kind for variant in value_type)


def of_value(value: object) -> ValueType:
    for python_type, kind in _PYTHON_KINDS.items():
        if isinstance(value, python_type):
            return (Variant(kind, None if kind in ("list", "map") else (value,)),)
    return ANY  # a number that only a Decimal can hold


def union(types: Iterable[ValueType]) -> ValueType:
    variants = tuple(dict.fromkeys(variant for one in types for variant in one))
    return variants if 0 < len(variants) <= _MAX_VARIANTS else ANY


def is_declared(value_type: ValueType) -> bool:
    """Whether a schema gave this type."""
    return any(variant.schemas for variant in value_type)


def are_comparable(left: str, right: str) -> bool:
    return left == right or {left, right} == NUMBERS


def can_be_equal(left: ValueType, right: ValueType) -> bool:
    return any(
        one.values is None or other.values is None or not set(one.values).isdisjoint(other.values)
        for one in left
        for other in right
        if are_comparable(one.kind, other.kind)
    )


class SchemaTypes:
    """The types of a tool's arguments, and of whatever they contain."""

    def __init__(self, schema: JsonObject) -> None:
        self._root = schema
        self._budget = 0

    def arguments(self) -> ValueType:
        maps = tuple(variant for variant in self._read([self._root]) if variant.kind == "map")
        return maps or ANY

    def field(self, parent: ValueType, name: str) -> ValueType:
        maps = [variant for variant in parent if variant.kind == "map"]
        return union(self._read([_field_schema(one, name) for one in v.schemas]) for v in maps)

    def items(self, parent: ValueType) -> ValueType:
        lists = [variant for variant in parent if variant.kind == "list"]
        return union(v.items or self._read([_item_schema(one) for one in v.schemas]) for v in lists)

    def _read(self, schemas: list[object]) -> ValueType:
        if all(schema is True for schema in schemas):
            return ANY
        self._budget = _MAX_SUBSCHEMAS
        return self._variants({"allOf": schemas}, 0)

    def _variants(self, schema: object, depth: int) -> ValueType:
        self._budget -= 1
        if schema is False:
            return ()
        if not isinstance(schema, dict) or self._budget < 0 or depth > _MAX_DEPTH:
            return ANY
        variants = _own_variants(schema)
        parts = _listed(schema.get("allOf"))
        for part in [*parts, self._target(schema["$ref"])] if "$ref" in schema else parts:
            variants = _intersection(variants, self._variants(part, depth + 1))
        for keyword in ("anyOf", "oneOf"):
            if branches := _listed(schema.get(keyword)):
                either = union(self._variants(branch, depth + 1) for branch in branches)
                variants = _intersection(variants, either)
        if schema.get("nullable") is True:  # OpenAPI 3.0
            variants += of_value(None)
        # A rule sees defaults, which need not be valid.
        if "default" in schema and not can_be_equal(variants, of_value(schema["default"])):
            variants += of_value(schema["default"])
        return variants

    def _target(self, reference: object) -> object:
        if not isinstance(reference, str) or reference.split("/")[0] != "#":
            return True
        target: object = self._root
        for step in unquote(reference).split("/")[1:]:
            target = as_object(target).get(step.replace("~1", "/").replace("~0", "~"), True)
        return target


def declared_fields(parent: ValueType) -> set[str] | None:
    """Return the fields that a map's schema lists, or None if it invites others or lists none."""
    names: set[str] = set()
    for variant in parent:
        if variant.kind == "map":
            own = {name for one in variant.schemas for name in as_object(one.get("properties"))}
            if not own or any(map(_invites_other_fields, variant.schemas)):
                return None
            names |= own
    return names or None


def _invites_other_fields(schema: JsonObject) -> bool:
    keywords = ("additionalProperties", "unevaluatedProperties", "patternProperties")
    declares_more = ("if", "dependentSchemas", "dependencies", "$dynamicRef")
    return any(schema.get(keyword, False) is not False for keyword in keywords + declares_more)


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _field_schema(schema: JsonObject, name: str) -> object:
    others = True if "patternProperties" in schema else schema.get("additionalProperties", True)
    return as_object(schema.get("properties")).get(name, others)


def _item_schema(schema: JsonObject) -> object:
    return True if "prefixItems" in schema else schema.get("items", True)


def _own_variants(schema: JsonObject) -> ValueType:
    names = _listed(schema.get("type")) or [schema.get("type")]
    if not all(isinstance(name, str) and name in _JSON_KINDS for name in names):
        names = list(_JSON_KINDS)
    kinds = dict.fromkeys(kind for name in names for kind in _JSON_KINDS[name])
    variants = tuple(Variant(kind, schemas=(schema,)) for kind in kinds)
    values = [schema["const"]] if "const" in schema else _listed(schema.get("enum"))
    if not values:
        return variants
    by_kind: dict[str, list[object]] = {}
    for value in values:
        kinds_of_value = kinds_of(of_value(value))
        for kind in NUMBERS if kinds_of_value & NUMBERS else kinds_of_value:
            by_kind.setdefault(kind, []).append(value)
    return tuple(
        one if one.kind in ("list", "map") else replace(one, values=tuple(by_kind[one.kind]))
        for one in variants
        if one.kind in by_kind
    )


def _intersection(left: ValueType, right: ValueType) -> ValueType:
    variants = [
        Variant(one.kind, _common(one.values, other.values), one.schemas + other.schemas)
        for one in left
        for other in right
        if one.kind == other.kind
    ]
    return tuple(variants) if len(variants) <= _MAX_VARIANTS else ANY


def _common(
    left: tuple[object, ...] | None, right: tuple[object, ...] | None
) -> tuple[object, ...] | None:
    if left is None or right is None:
        return right if left is None else left
    return tuple(filter(set(right).__contains__, left))
