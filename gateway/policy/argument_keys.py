"""Finding an argument that a server could read under a name that a rule or a person relies on."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from gateway.folding import KeyTree, Variant, fold
from gateway.jsontext import JsonObject
from gateway.policy.declared_keys import DeclaredKeys, SchemaReader
from gateway.policy.rules import named_paths


def variant_of_property(arguments: JsonObject, schema: SchemaReader) -> Variant | None:
    """Return a key, at any depth, that folds onto a property of the schema."""
    pending: list[tuple[Any, DeclaredKeys]] = [(arguments, schema.root)]
    while pending:
        value, place = pending.pop()
        if place.is_free_form:
            continue
        if isinstance(value, dict) and (variant := _variant_in(value, place)):
            return variant
        pending += ((inner, below) for _, inner, below in _containers_in(value, place))
    return None


def variant_of_rule_name(args: JsonObject, schema: SchemaReader, rule: str) -> Variant | None:
    """Return a key, at any depth, that folds onto one that the rule names.

    Where the schema declares both spellings, they are two arguments, and the rule means its own.
    """
    pending: list[tuple[Any, DeclaredKeys, KeyTree]] = [(args, schema.root, _named_keys(rule))]
    while pending:
        value, place, named = pending.pop()
        if named.is_empty:
            continue
        schema.spend(len(value))  # since each rule repeats this walk
        for variant in named.variants(value) if isinstance(value, dict) else ():
            if not place.distinguishes(*variant):
                return variant
        for key, inner, below in _containers_in(value, place):
            if key in named.members:
                pending.append((inner, below, named.members[key]))
            if named.each is not None:
                pending.append((inner, below, named.each))
    return None


@lru_cache(maxsize=4096)
def _named_keys(rule: str) -> KeyTree:
    return KeyTree.from_paths(named_paths(rule))


def _variant_in(members: JsonObject, place: DeclaredKeys) -> Variant | None:
    if not place.names and not place.is_unknown:
        return None
    earlier: dict[str, str] = {}
    for key in members:
        folded = fold(key)
        spellings = place.spellings.get(folded)
        if spellings and key not in place.names:
            return Variant(key, spellings[0])
        first = earlier.setdefault(folded, key)
        # Two spellings of a key are harmless only in a free-form map, or where both are declared.
        if first != key and (spellings or place.is_unknown) and not place.distinguishes(first, key):
            return Variant(key, first)
    return None


def _containers_in(
    value: Any, place: DeclaredKeys
) -> Iterator[tuple[str | None, Any, DeclaredKeys]]:
    """Yield each object or list in a value, with its key and what is declared for it."""
    if isinstance(value, dict):
        for key, inner in value.items():
            if type(inner) is dict or type(inner) is list:
                yield key, inner, place.member(key)
    else:
        for inner in value:
            if type(inner) is dict or type(inner) is list:
                yield None, inner, place.items()
