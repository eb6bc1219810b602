"""Finding JSON keys that another parser could take for a different key.

Go's `encoding/json`, and many parsers in .NET and Java, match keys without regard to case, and
parsers in C end a key at a NUL. Such a server reads "Name" where the gateway checked "name".
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from gateway.jsontext import JsonObject

_MAX_NAME_LENGTH = 2000  # nothing declares a longer name, and folding takes 12 bytes a character


def fold(key: str) -> str:
    """Return a form that is equal for any two keys that some parser treats as one."""
    key = key.partition("\0")[0]
    if len(key) > _MAX_NAME_LENGTH:
        return key
    if key.isascii():
        return key.lower()
    # Java also equates the dotless and the dotted I with "i", which case folding alone does not.
    return key.upper().casefold().replace("i\N{COMBINING DOT ABOVE}", "i")


def by_folded(names: Iterable[str]) -> dict[str, list[str]]:
    """Group names by their folded form."""
    groups = defaultdict(list)
    for name in names:
        groups[fold(name)].append(name)
    return dict(groups)


class Variant(NamedTuple):
    """A key that was sent, and the different name that it folds onto."""

    key: str
    name: str

    def __str__(self) -> str:
        return f"a server could read the key {self.key[:100]!r} as {self.name[:100]!r}"

    @property
    def advice(self) -> str:
        return f"{self}. Write {self.name[:100]!r}, once."


class KeyTree:
    """The keys that have a meaning at each depth of a JSON value."""

    def __init__(self, children: Mapping[str | None, "KeyTree"]) -> None:
        self.members = {name: tree for name, tree in children.items() if name is not None}
        self.each = children.get(None)  # applies to every item or member
        self.spellings = by_folded(self.members)
        self._names = frozenset(self.members)
        self._nested = [(name, tree) for name, tree in self.members.items() if not tree.is_empty]

    @classmethod
    def from_paths(cls, paths: Iterable[tuple[str | None, ...]]) -> Self:
        """In a path, None stands for any item or any key."""
        root: dict[str | None, Any] = {}
        edges = []
        for path in paths:
            node = root
            for name in path:
                if name not in node:
                    node[name] = {}
                    edges.append((node, name))
                node = node[name]
        # From the leaves up and without recursion, since a rule's path can have a thousand keys.
        for parent, name in reversed(edges):
            parent[name] = cls(parent[name])
        return cls(root)

    @property
    def is_empty(self) -> bool:
        return not self.members and self.each is None

    def variants(self, members: JsonObject) -> list[Variant]:
        """Return the keys of one object that fold onto a name here, and are not such a name."""
        if not self.members:
            return []
        return [
            Variant(key, name)
            for key in members
            if key not in self.members
            for name in self.spellings.get(fold(key), ())
        ]

    def find_variant(self, value: Any) -> Variant | None:
        """Return the first variant at any depth."""
        if isinstance(value, dict):
            if not self._names.issuperset(value) and (variants := self.variants(value)):
                return variants[0]
            for name, tree in self._nested:
                if name in value and (found := tree.find_variant(value[name])):
                    return found
        if self.each is not None and isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                if found := self.each.find_variant(inner):
                    return found
        return None


def fields(*names: str, **nested: KeyTree) -> KeyTree:
    """Return the tree of an object with these fields."""
    children: dict[str | None, KeyTree] = dict.fromkeys(names, KeyTree({}))
    return KeyTree(children | nested)


def each(tree: KeyTree) -> KeyTree:
    """Return the tree of a list or a free-form map, whose values all have this tree."""
    return KeyTree({None: tree})
