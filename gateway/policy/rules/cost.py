"""An upper bound on a rule's work, which is needed since the library cannot be interrupted."""

import math
from collections import Counter

from gateway.policy.rules.syntax import Node, SyntaxTree

_STEPS_PER_MATCH = 5000


class RuleCost:
    """How the work of evaluating a rule grows with its arguments."""

    def __init__(self, tree: SyntaxTree) -> None:
        counts = Counter((node.kind, node.name) for node in tree.nodes)
        lists = [len(node.children) for node in tree.nodes if node.kind == "list"]
        maps = [len(node.children) // 2 for node in tree.nodes if node.kind == "map"]
        self._max_literal_length = max([1, *lists, *maps])
        self._loop_depth = _loop_depth(tree)
        # The factor by which concatenation can lengthen a value.
        self._growth: int = (1 + counts["binary", "+"]) ** (1 + counts["loop", "map"])
        self._copies = _copies(tree)
        self._regex_steps = _STEPS_PER_MATCH * len(tree.calls("matches"))

    def steps(self, copy_steps: int, max_length: int) -> int:
        """Return the bound. Each iteration may copy all that the rule reads."""
        per_iteration = copy_steps * self._growth * self._copies + self._regex_steps
        length = max(max_length, self._max_literal_length) * self._growth
        iterations: int = length**self._loop_depth
        return iterations * per_iteration


def _loop_depth(tree: SyntaxTree) -> int:
    depths: dict[Node, int] = {}
    for node in tree.nodes:
        inner = [depths[child] for child in node.children]
        if node.kind == "loop":
            inner[1:] = [depth + 1 for depth in inner[1:]]
        depths[node] = max(inner, default=0)
    return depths[tree.root]


def _copies(tree: SyntaxTree) -> int:
    """Return the factor by which a chain such as `.map(x, [x, x]).map(…)` can enlarge a value."""
    widths: dict[Node, int] = {}  # how many variables' values the node's value can hold
    factors = []
    for node in tree.nodes:
        inner = [widths[child] for child in node.children]
        widths[node] = sum(inner) if node.kind in ("list", "map") else max(inner, default=0)
        if node.kind == "variable":
            widths[node] = 1
        elif (node.kind, node.name) == ("loop", "map"):
            factors.append(max(1, inner[-1]))
            widths[node] = 1
    # One such `map` copies no more than its iterations are already charged for.
    return math.prod(sorted(factors)[:-1])
