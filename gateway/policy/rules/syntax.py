"""Parse a rule into a syntax tree, which the CEL library does not expose."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from gateway.policy.rules.hints import syntax_hint
from gateway.policy.rules.tokens import (
    RuleSyntaxError,
    Token,
    number_value,
    string_value,
    tokenize,
)

PRECEDENCE = {
    "||": 1,
    "&&": 2,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">=", "in"), 3),
    **dict.fromkeys("+-", 4),
    **dict.fromkeys("*/%", 5),
}
LOOPS = ("all", "exists", "exists_one", "existsOne", "filter", "map")
_CONSTANTS = {"true": True, "false": False, "null": None}
_MAX_DEPTH = 100

Kind = Literal[
    "literal",
    "variable",
    "select",  # children: the map
    "has",  # children: the map
    "index",  # children: the list or map, and the index
    "call",  # children: the arguments
    "method",  # children: the receiver, and the arguments
    "loop",  # children: the list or map, and the expressions after the variable
    "unary",
    "binary",
    "conditional",
    "list",
    "map",  # children: keys and values, alternating
]


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """An expression in a rule."""

    kind: Kind
    name: str  # of the variable, field, function or operator
    start: int
    end: int
    children: tuple["Node", ...] = field(repr=False)
    value: object = None  # a literal's value, or the name of a loop's variable
    over: "Node | None" = field(default=None, repr=False)  # what a loop's variable ranges over

    @property
    def string(self) -> str | None:
        """The value, if this is a string literal."""
        return self.value if self.kind == "literal" and isinstance(self.value, str) else None

    @property
    def is_args(self) -> bool:
        return (self.kind, self.name, self.over) == ("variable", "args", None)

    @property
    def is_claims(self) -> bool:
        return (self.kind, self.name, self.over) == ("variable", "claims", None)

    @property
    def key(self) -> str | None:
        """The key that `a.key`, `has(a.key)` or `a["key"]` names."""
        if self.kind == "index":
            return self.children[1].string
        return self.name if self.kind in ("select", "has") else None


@dataclass(frozen=True, slots=True)
class SyntaxTree:
    """A parsed rule.

    `nodes` has each node after its children, and after what it ranges over. A tree can be a
    thousand levels deep, so passes over it loop through `nodes` and do not recurse.
    """

    source: str
    nodes: tuple[Node, ...]

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    def text(self, node: Node) -> str:
        return self.source[node.start : node.end]

    def calls(self, *names: str) -> list[Node]:
        """Return the calls of these functions, whether or not they are written as methods."""
        return [n for n in self.nodes if n.kind in ("call", "method") and n.name in names]


@lru_cache(maxsize=4096)
def parse(source: str) -> SyntaxTree:
    """Return the rule's tree, or raise RuleSyntaxError."""
    return SyntaxTree(source, _Parser(source).parse())


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens = tokenize(source)
        self._at = 0
        self._depth = 0
        self._nodes: list[Node] = []
        self._scope: dict[str, Node] = {}

    def parse(self) -> tuple[Node, ...]:
        self._expression()
        if self._next.kind != "end":
            raise self._unexpected("an operator, such as == or &&")
        return tuple(self._nodes)

    @property
    def _next(self) -> Token:
        return self._tokens[self._at]

    def _take(self) -> Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _accept(self, text: str) -> bool:
        is_next = self._next.text == text
        self._at += is_next
        return is_next

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise self._unexpected(text)

    def _unexpected(self, expected: str) -> RuleSyntaxError:
        token = self._next
        previous = self._tokens[self._at - 1] if self._at else None
        following = self._tokens[min(self._at + 1, len(self._tokens) - 1)]
        found = "the rule ends" if token.kind == "end" else f"found {token.text[:40]!r}"
        hint = syntax_hint(previous, token, following)
        return RuleSyntaxError(token.start, hint or f"Expected {expected}, but {found}.")

    def _add(
        self,
        kind: Kind,
        name: str,
        start: int,
        *children: Node,
        value: object = None,
        over: Node | None = None,
    ) -> Node:
        last = self._tokens[self._at - 1]
        node = Node(kind, name, start, last.start + len(last.text), children, value, over)
        self._nodes.append(node)
        return node

    def _expression(self) -> Node:
        start = self._next.start
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise RuleSyntaxError(start, "It is nested too deeply.")
        node = self._binary()
        if self._accept("?"):
            if_true = self._binary()
            self._expect(":")
            node = self._add("conditional", "?:", start, node, if_true, self._expression())
        self._depth -= 1
        return node

    def _binary(self) -> Node:
        pending: list[tuple[int, Node, str]] = []  # left operands, with their start and operator
        while True:
            start, node = self._next.start, self._unary()
            precedence = PRECEDENCE.get(self._next.text, 0)
            while pending and PRECEDENCE[pending[-1][2]] >= precedence:
                start, left, operator = pending.pop()
                node = self._add("binary", operator, start, left, node)
            if not precedence:
                return node
            pending.append((start, node, self._take().text))

    def _unary(self) -> Node:
        first, count = self._next, 0
        while first.text in ("!", "-") and self._next.text == first.text and not self._is_signed():
            self._take()
            count += 1
        start = self._next.start
        node = self._primary()
        while self._next.text in (".", "["):
            node = self._member(start, node)
        return self._add("unary", first.text, first.start, node) if count % 2 else node

    def _is_signed(self) -> bool:
        return self._next.text == "-" and self._tokens[self._at + 1].kind == "number"

    def _member(self, start: int, target: Node) -> Node:
        if self._take().text == "[":
            index = self._expression()
            self._expect("]")
            return self._add("index", "", start, target, index)
        name = self._name()
        if not self._accept("("):
            return self._add("select", name, start, target)
        if name in LOOPS:
            return self._loop(start, name, target)
        return self._add("method", name, start, target, *self._sequence(")"))

    def _loop(self, start: int, name: str, target: Node) -> Node:
        usage = RuleSyntaxError(self._next.start, f"Write it as list.{name}(item, expression).")
        if self._next.kind != "name" or self._tokens[self._at + 1].text != ",":
            raise usage
        variable = self._name()
        self._expect(",")
        outer, self._scope = self._scope, {**self._scope, variable: target}
        body = self._sequence(")")
        self._scope = outer
        if len(body) not in ((1, 2) if name == "map" else (1,)):
            raise usage
        return self._add("loop", name, start, target, *body, value=variable)

    def _primary(self) -> Node:
        token, start = self._next, self._next.start
        if token.kind == "number" or self._is_signed():
            sign = -1 if self._accept("-") else 1
            return self._add("literal", "", start, value=number_value(self._take(), sign))
        if token.kind == "string":
            return self._add("literal", "", start, value=string_value(self._take()))
        if token.text in _CONSTANTS:
            return self._add("literal", "", start, value=_CONSTANTS[self._take().text])
        if self._accept("("):
            node = self._expression()
            if self._next.text == ",":
                raise RuleSyntaxError(start, "Write a list in square brackets: [1, 2].")
            self._expect(")")
            return node
        if self._accept("["):
            return self._add("list", "", start, *self._sequence("]"))
        if self._accept("{"):
            return self._add("map", "", start, *self._sequence("}"))
        if token.kind != "name" or token.text == "in":
            raise self._unexpected("a value")
        name = self._name()
        if not self._accept("("):
            return self._add("variable", name, start, over=self._scope.get(name))
        arguments = self._sequence(")")
        if name == "has":
            return self._has(start, arguments)
        return self._add("call", name, start, *arguments)

    def _has(self, start: int, arguments: list[Node]) -> Node:
        if [argument.kind for argument in arguments] != ["select"]:
            raise RuleSyntaxError(start, 'Write has(args.name), or "name" in args.')
        selection = self._nodes.pop()
        return self._add("has", selection.name, start, *selection.children)

    def _name(self) -> str:
        if self._next.kind != "name" or self._next.text in (*_CONSTANTS, "in"):
            raise self._unexpected("a name")
        return self._take().text

    def _sequence(self, closing: str) -> list[Node]:
        members: list[Node] = []
        if self._next.text == "," and self._tokens[self._at + 1].text == closing:
            self._take()  # CEL's grammar allows [,]
        while not self._accept(closing):
            members.append(self._expression())
            if closing == "}":
                self._expect(":")
                members.append(self._expression())
            if not self._accept(",") and self._next.text != closing:
                raise self._unexpected(closing)
        return members
