"""The property names that a JSON Schema declares, at each place in the arguments.

Every subschema that could apply counts, since nobody knows which branch a server will take.
"""

from collections.abc import Iterable
from typing import Any

from gateway.core.schema_references import REFERENCE_KEYWORDS, resolve_reference
from gateway.folding import by_folded
from gateway.jsontext import JsonObject, as_object

_MAX_STEPS = 100_000
_BRANCH_KEYWORDS = ("anyOf", "oneOf", "not", "if", "then", "else")
_BRANCH_MAP_KEYWORDS = ("dependentSchemas", "dependencies")
_ITEM_KEYWORDS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_UNRESOLVED = {"$ref": ""}  # stands for whatever lies behind a reference that cannot be followed


class TooCostly(Exception):
    """Checking the keys of these arguments would block the worker."""


class SchemaReader:
    """Reads one schema for one call, within a bound on the work."""

    def __init__(self, schema: JsonObject) -> None:
        self.schema = schema
        self._steps = 0
        self._places: dict[frozenset[int], DeclaredKeys] = {}
        self.root = self.place([schema])

    def place(self, schemas: Iterable[Any]) -> "DeclaredKeys":
        """Return what is declared for a value that any of these subschemas may describe."""
        distinct = {id(one): one for one in schemas if isinstance(one, dict)}
        self.spend(len(distinct))
        if (key := frozenset(distinct)) not in self._places:
            self._places[key] = DeclaredKeys(self, list(distinct.values()))
        return self._places[key]

    def spend(self, steps: int) -> None:
        """Count work towards the bound, and raise TooCostly past it."""
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise TooCostly


class DeclaredKeys:
    """The property names at one place in the arguments, and the way to the places below it."""

    def __init__(self, reader: SchemaReader, schemas: list[JsonObject]) -> None:
        self.is_unknown = False  # a reference could not be followed, so names may be missing
        self._reader = reader
        self._parts: dict[int, JsonObject] = {}
        self._branches: list[set[str]] = []  # the names that each alternative declares
        self._members: dict[str | None, DeclaredKeys] = {}
        self._items: DeclaredKeys | None = None
        self._distinguished: dict[tuple[str, str], bool] = {}
        pending, seen = list(schemas), set()
        while pending:
            if isinstance(branch := pending.pop(), dict) and id(branch) not in seen:
                seen.add(id(branch))
                pending += self._read_branch(branch)
        self.names: set[str] = set().union(*self._branches)
        self.spellings = by_folded(sorted(self.names))

    @property
    def is_free_form(self) -> bool:
        """Whether the schema says nothing of this place or of any below it."""
        return not self._parts

    def distinguishes(self, one: str, other: str) -> bool:
        """Whether both are declared, and side by side in each alternative that has either."""
        if one not in self.names or other not in self.names:
            return False
        if (one, other) not in self._distinguished:
            self._reader.spend(len(self._branches))
            together = all((one in names) == (other in names) for names in self._branches)
            self._distinguished[one, other] = together
        return self._distinguished[one, other]

    def member(self, key: str) -> "DeclaredKeys":
        name = key if key in self.names else None
        if name not in self._members:
            parts = self._parts.values()
            self._members[name] = self._below(_member_schemas(part, name) for part in parts)
        return self._members[name]

    def items(self) -> "DeclaredKeys":
        if self._items is None:
            self._items = self._below(_under(part, _ITEM_KEYWORDS) for part in self._parts.values())
        return self._items

    def _below(self, schemas: Iterable[list[Any]]) -> "DeclaredKeys":
        self._reader.spend(len(self._parts))
        found = [one for some in schemas for one in some]
        return self._reader.place([*found, _UNRESOLVED] if self.is_unknown else found)

    def _read_branch(self, branch: JsonObject) -> list[Any]:
        """Note the names in a subschema and in all that it includes. Return its alternatives."""
        names: set[str] = set()
        alternatives: list[Any] = []
        pending: list[Any] = [branch]
        seen = set()
        while pending:
            if not isinstance(part := pending.pop(), dict) or id(part) in seen:
                continue
            seen.add(id(part))
            self._parts[id(part)] = part
            references = [part[keyword] for keyword in REFERENCE_KEYWORDS if keyword in part]
            included = [resolve_reference(self._reader.schema, one) for one in references]
            self.is_unknown |= None in included
            included += _under(part, ("allOf",))
            inner = _under(part, _BRANCH_KEYWORDS)
            for keyword in _BRANCH_MAP_KEYWORDS:
                inner += as_object(part.get(keyword)).values()
            properties = as_object(part.get("properties"))
            self._reader.spend(5 + len(properties) + len(included) + len(inner))
            names.update(properties)
            pending += included
            alternatives += inner
        self._branches.append(names)
        return alternatives


def _member_schemas(part: JsonObject, name: str | None) -> list[Any]:
    """Patterns are not matched, since an upstream's expression could take any time."""
    patterns = as_object(part.get("patternProperties")).values()
    properties = as_object(part.get("properties"))
    if name in properties:
        return [properties[name], *patterns]
    return [*_under(part, ("additionalProperties", "unevaluatedProperties")), *patterns]


def _under(part: JsonObject, keywords: tuple[str, ...]) -> list[Any]:
    found = (part[keyword] for keyword in keywords if keyword in part)
    return [one for inner in found for one in (inner if isinstance(inner, list) else [inner])]
