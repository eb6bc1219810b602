"""The arguments that a rule names, at any depth."""

from collections.abc import Iterator
from functools import lru_cache

from gateway.policy.rules.syntax import Node, SyntaxTree, parse
from gateway.policy.rules.tokens import RuleSyntaxError

ArgumentPath = tuple[str | None, ...]
# A place in `args`, and how many of the rule's own lists and maps enclose the value from there.
_Origin = tuple[ArgumentPath, int]

_MAX_PATHS = 1000  # for one expression; each `map` in a chain can double them


def top_level_arguments(tree: SyntaxTree) -> frozenset[str]:
    """Return the names that the rule reads as `args.name` or `args["name"]`."""
    return frozenset(name for name in _reads_of_args(tree) if name is not None)


def reads_all_arguments(tree: SyntaxTree) -> bool:
    """Whether the rule also uses `args` in some other way."""
    return tree.root.is_args or None in _reads_of_args(tree)


def _reads_of_args(tree: SyntaxTree) -> list[str | None]:
    return [node.key for node in tree.nodes for child in node.children if child.is_args]


def reads_of_claims(tree: SyntaxTree) -> frozenset[str | None]:
    """Return the claims that the rule names, and None if it also uses `claims` in another way."""
    keys = [node.key for node in tree.nodes for child in node.children if child.is_claims]
    return frozenset([None] if tree.root.is_claims else keys)


def tested_arguments(tree: SyntaxTree) -> frozenset[str]:
    """Return the names that the rule tests with `has(args.name)` or `"name" in args`."""
    names = {node.name for node in tree.nodes if node.kind == "has" and node.children[0].is_args}
    tests = [node.children for node in tree.nodes if (node.kind, node.name) == ("binary", "in")]
    return frozenset(names | {key.string for key, of in tests if of.is_args and key.string})


@lru_cache(maxsize=4096)
def named_paths(source: str) -> frozenset[ArgumentPath]:
    """Return each path under `args` that ends in a key which the rule names.

    None stands for any item or any key. A rule names a key by selecting it, by testing for it with
    `has` or `in`, by indexing with it, or by comparing with a map that has it.

    Where a key is computed, or a loop's variable is used as a value and so may be a key, every
    string in the rule counts as a name at that place. Keys that the rule builds from pieces or
    recognises by a pattern are not found. A rule that does not compile names nothing: it denies.
    """
    try:
        return find_named_paths(parse(source))
    except RuleSyntaxError:
        return frozenset()


def find_named_paths(tree: SyntaxTree) -> frozenset[ArgumentPath]:
    origins: dict[Node, set[_Origin]] = {}
    literal_keys: dict[Node, set[ArgumentPath]] = {}
    strings = {node.string for node in tree.nodes if node.string is not None}
    named: set[ArgumentPath] = set()
    for node in tree.nodes:
        origins[node] = _origins(node, origins)
        literal_keys[node] = _literal_keys(node, literal_keys)
        for container, key in _lookups(node):
            places = [path for path, depth in origins[container] if depth == 0]
            keys = strings if key is None else {key}
            named.update((*path, key) for path in places for key in keys)
        if node.kind == "binary" and node.name in ("==", "!=", "in"):
            named.update(_compared_keys(node, origins, literal_keys))
        if max(len(origins[node]), len(literal_keys[node]), len(named) // 10) > _MAX_PATHS:
            raise RuleSyntaxError(node.start, "It reads too many places in the arguments.")
    return frozenset(named)


def _lookups(node: Node) -> Iterator[tuple[Node, str | None]]:
    """Yield each map in which the node may look for a key, and that key unless it is computed."""
    if node.key is not None:
        yield node.children[0], node.key
    elif node.kind == "index" or (node.kind, node.name) == ("binary", "in"):
        container, key = node.children if node.kind == "index" else node.children[::-1]
        if key.kind != "literal" or key.string is not None:
            yield container, key.string
    is_lookup = node.kind in ("select", "has", "index", "loop")
    for child in node.children[is_lookup:]:
        if child.over is not None:
            yield child.over, None


def _passed_on(node: Node) -> tuple[Node, ...]:
    """Return the children whose value, or whose items, become the node's own."""
    match node.kind, node.name:
        case ("conditional", _):
            return node.children[1:]
        case ("binary", "+") | ("call", "dyn"):
            return node.children
        case ("loop", "filter"):
            return node.children[:1]
    return ()


def _members(node: Node) -> list[tuple[str | None, Node]]:
    """Return the keys and members of a list or map that the node builds."""
    match node.kind, node.name:
        case ("list", _):
            return [(None, child) for child in node.children]
        case ("map", _):
            keys = [key.string for key in node.children[::2]]
            return list(zip(keys, node.children[1::2], strict=True))
        case ("loop", "map"):
            return [(None, node.children[-1])]
    return []


def _container(node: Node) -> Node | None:
    return node.children[0] if node.kind in ("select", "index") else node.over


def _origins(node: Node, known: dict[Node, set[_Origin]]) -> set[_Origin]:
    """Return the places in `args` from which the node's value may come."""
    if node.is_args:
        return {((), 0)}
    if container := _container(node):
        return {
            (path, depth - 1) if depth else ((*path, node.key), 0)
            for path, depth in known[container]
        }
    enclosed = {(path, depth + 1) for _, member in _members(node) for path, depth in known[member]}
    return enclosed.union(*(known[child] for child in _passed_on(node)))


def _literal_keys(node: Node, known: dict[Node, set[ArgumentPath]]) -> set[ArgumentPath]:
    """Return the paths, within the node's value, of the keys that map literals put there."""
    if container := _container(node):
        return {path[1:] for path in known[container] if len(path) > 1}
    members = _members(node)
    paths: set[ArgumentPath] = {(key,) for key, _ in members if key is not None}
    paths.update((key, *path) for key, member in members for path in known[member])
    return paths.union(*(known[child] for child in _passed_on(node)))


def _compared_keys(
    node: Node, origins: dict[Node, set[_Origin]], literal_keys: dict[Node, set[ArgumentPath]]
) -> Iterator[ArgumentPath]:
    left, right = node.children
    # `a in b` compares as `[a] == b` does.
    extra = int(node.name == "in")
    for path, depth in origins[left]:
        below = depth + extra
        yield from (path + keys[below:] for keys in literal_keys[right] if len(keys) > below)
    for path, depth in origins[right]:
        for keys in literal_keys[left]:
            if len(keys) + extra > depth:
                yield path + ((None,) * extra + keys)[depth:]
