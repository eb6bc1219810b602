"""Write a rule's tree as an expression for which the library gives the result that CEL specifies.

The library's own functions cannot be replaced, so where one departs from the specification its
call is rewritten. Since the library reads only this output, it runs the tree that was analysed.
"""

from gateway.policy.rules.signatures import SIGNATURES
from gateway.policy.rules.syntax import PRECEDENCE, Node, SyntaxTree
from gateway.policy.rules.tokens import Unsigned

_UNARY, _MEMBER = 6, 7  # above the precedence of every binary operator
_EPOCH = "timestamp('1970-01-01T00:00:00Z')"
_IS_TIMESTAMP = f"type($) == type({_EPOCH})"
_IS_DURATION = "type($) == type(duration('0'))"

# `$` is the operand. The functions with an underscore are in `engine.ADDED_FUNCTIONS`.
_REWRITES = {
    "-": "type($) in [int, bool] ? 0 - $ : -$",
    "size": "type($) == string ? size_of_string($) : size($)",
    "int": f"{_IS_TIMESTAMP} ? int_of_timestamp($) : int($)",
    "string": (
        "type($) in [string, int, uint, double] ? string($)"
        " : type($) == bool ? ($ ? 'true' : 'false')"
        f" : {_IS_TIMESTAMP} ? string_of_timestamp(string($))"
        f" : {_IS_DURATION} ? string_of_duration(string({_EPOCH} + $))"
        " : string_of_bytes($)"
    ),
    "getMilliseconds": "$.getMilliseconds() % 1000",
    "timestamp": f"{_IS_TIMESTAMP} ? $ : timestamp(timestamp_text($))",
    "duration": f"{_IS_DURATION} ? $ : duration(duration_text($))",
}


def translate(tree: SyntaxTree) -> str:
    writer = _Writer()
    for node in tree.nodes:
        writer.write(node)
    return writer.text(tree.root)


class _Writer:
    def __init__(self) -> None:
        self._written: dict[Node, tuple[str, int]] = {}  # with the precedence of the text
        self._plain: set[Node] = set()  # variables and their fields, which cost nothing to repeat

    def text(self, node: Node, precedence: int = 0) -> str:
        """Return the node's text, in parentheses if it binds less tightly than `precedence`."""
        text, own = self._written[node]
        return text if own >= precedence else f"({text})"

    def write(self, node: Node) -> None:
        is_field = node.kind != "has" and node.key is not None
        if node.kind == "variable" or (is_field and node.children[0] in self._plain):
            self._plain.add(node)
        self._written[node] = self._operation(node) or (self._member(node), _MEMBER)

    def _operation(self, node: Node) -> tuple[str, int] | None:
        match node.kind, node.name, node.children:
            case "literal", _, _:
                text = _literal(node.value)
                return text, _UNARY if text.startswith("-") else _MEMBER
            case "conditional", _, (condition, if_true, if_false):
                branches = f"{self.text(if_true, 1)} : {self.text(if_false)}"
                return f"{self.text(condition, 1)} ? {branches}", 0
            case "binary", operator, (left, right):
                # The library adds a duration to a timestamp only in that order.
                if operator == "+" and _is_duration_first(left, right):
                    left, right = right, left
                own = PRECEDENCE[operator]
                return f"{self.text(left, own)} {operator} {self.text(right, own + 1)}", own
            case "unary", "!", (operand,):
                return f"!{self.text(operand, _MEMBER)}", _UNARY
            case kind, name, (operand,) if name in _REWRITES and kind in _styles(name):
                return self._rewrite(_REWRITES[name], operand)
        return None

    def _rewrite(self, template: str, operand: Node) -> tuple[str, int]:
        if operand in self._plain or operand.string is not None:
            return template.replace("$", self.text(operand)), 0
        return f"[{self.text(operand)}].map(it, {template.replace('$', 'it')})[0]", _MEMBER

    def _member(self, node: Node) -> str:
        parts = [self.text(child) for child in node.children]
        target = self.text(node.children[0], _MEMBER) if parts else ""
        match node.kind:
            case "variable":
                # The prefix keeps a loop's variable from hiding a name that a rewrite uses.
                return f"v_{node.name}" if node.over else node.name
            case "select":
                return f"{target}.{node.name}"
            case "has":
                return f"has({target}.{node.name})"
            case "index":
                return f"{target}[{parts[1]}]"
            case "list":
                return f"[{', '.join(parts)}]"
            case "map":
                return f"{{{', '.join(map('{}: {}'.format, parts[::2], parts[1::2]))}}}"
            case "loop":
                return f"{target}.{node.name}(v_{node.value}, {', '.join(parts[1:])})"
        if node.name == "matches":
            return f"matches_re2({', '.join(parts)})"
        if node.kind == "method":
            return f"{target}.{node.name}({', '.join(parts[1:])})"
        return f"{node.name}({', '.join(parts)})"


def _styles(name: str) -> tuple[str, ...]:
    return SIGNATURES[name].styles if name in SIGNATURES else ("unary",)


def _is_duration_first(left: Node, right: Node) -> bool:
    is_timestamp = (right.kind, right.name) in (("call", "timestamp"), ("variable", "now"))
    return (is_timestamp and not right.over) or (left.kind, left.name) == ("call", "duration")


def _literal(value: object) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "true" if value else "false"
        case Unsigned():
            return f"{value}u"
        case str():
            escaped = (
                c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in value
            )
            return f'"{"".join(escaped)}"'
        case bytes():
            return 'b"' + "".join(f"\\x{byte:02x}" for byte in value) + '"'
    return repr(value)
