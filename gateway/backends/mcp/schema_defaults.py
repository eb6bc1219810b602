"""The defaults that a server will fill in, as far as its schema tells them."""

from typing import Any

from gateway.backends.mcp.schema_cost import target_of
from gateway.jsontext import JsonObject, as_object


class Defaults:
    def __init__(self, schema: JsonObject) -> None:
        self._schema = schema
        self._parts: dict[tuple[int, str], list[JsonObject]] = {}

    def added_to(self, arguments: JsonObject) -> JsonObject:
        return as_object(self._filled(arguments, [self._schema]))

    def _filled(self, value: Any, schemas: list[Any]) -> Any:
        if not schemas or not isinstance(value, dict | list):
            return value
        if isinstance(value, list):
            items = [part["items"] for part in self._applying(schemas, "array") if "items" in part]
            return [self._filled(item, items) for item in value]
        members: dict[str, list[Any]] = {}
        others = []
        for part in self._applying(schemas, "object"):
            others.append(part.get("additionalProperties"))
            for name, member in as_object(part.get("properties")).items():
                members.setdefault(name, []).append(member)
        filled = {
            name: part["default"]
            for name, declared in members.items()
            for part in reversed(self._applying(declared, ""))  # so that the nearest wins
            if "default" in part
        }
        return filled | {
            name: self._filled(inner, members.get(name, others)) for name, inner in value.items()
        }

    def _applying(self, schemas: list[Any], kind: str) -> list[JsonObject]:
        found = (self._parts_of(one, kind) for one in schemas if isinstance(one, dict))
        return list({id(part): part for parts in found for part in parts}.values())

    def _parts_of(self, schema: JsonObject, kind: str) -> list[JsonObject]:
        """The schema, and those that it surely applies to a value of this kind."""
        if (id(schema), kind) not in self._parts:
            found: dict[int, JsonObject] = {}
            waiting: list[Any] = [schema]
            while waiting:
                part = waiting.pop()
                if not isinstance(part, dict) or id(part) in found:
                    continue
                found[id(part)] = part
                waiting += [self._referred(part), *_listed(part.get("allOf"))]
                for keyword in ("anyOf", "oneOf") if kind else ():
                    fitting = [one for one in _listed(part.get(keyword)) if self._fits(one, kind)]
                    waiting += fitting if len(fitting) == 1 else []
            self._parts[id(schema), kind] = list(found.values())
        return self._parts[id(schema), kind]

    def _fits(self, branch: Any, kind: str) -> bool:
        parts = as_object(branch), as_object(self._referred(as_object(branch)))
        types = (part.get("type", kind) for part in parts)
        return all(kind == one or kind in _listed(one) for one in types)

    def _referred(self, part: JsonObject) -> Any:
        return target_of(self._schema, part["$ref"]) if part.get("$ref") else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
