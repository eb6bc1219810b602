"""Find the parts of a rule that cannot work with the arguments that a tool's schema allows."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from gateway.errors import did_you_mean
from gateway.jsontext import JsonObject
from gateway.policy.rules import times
from gateway.policy.rules.signatures import ARITHMETIC, ORDERED, SIGNATURES
from gateway.policy.rules.syntax import Node, SyntaxTree
from gateway.policy.rules.value_types import (
    ANY,
    NUMBERS,
    SchemaTypes,
    ValueType,
    Variant,
    are_comparable,
    can_be_equal,
    declared_fields,
    is_declared,
    kinds_of,
    of_kinds,
    of_value,
    union,
)

_BOOL = of_kinds("bool")
_VARIABLES = {
    "agent": of_kinds("string", "null"),
    "claims": of_kinds("map"),
    "now": of_kinds("timestamp"),
}
_NOUNS = {"int": "an integer", "double": "a number", "bool": "true or false", "null": "null"}
_TIME_LITERALS = {
    "timestamp": (times.utc_timestamp, '"2030-01-31T09:00:00Z"'),
    "duration": (times.exact_duration, '"1h30m", in h, m, s or ms'),
}
_MAX_VALUES_SHOWN = 8


@dataclass(frozen=True, slots=True)
class Findings:
    """What is wrong with a rule for one schema, by the expression at fault."""

    faults: dict[Node, str]
    # A value or a field that this schema lacks, but that another tool of the grant may know.
    unknown: dict[Node, str]
    known: set[Node]


def check_types(tree: SyntaxTree, schema: JsonObject) -> Findings:
    return _Checker(tree, SchemaTypes(schema)).run()


class _Checker:
    def __init__(self, tree: SyntaxTree, schema: SchemaTypes) -> None:
        self._tree = tree
        self._schema = schema
        self._types: dict[Node, ValueType] = {}
        self._findings = Findings({}, {}, set())
        # A rule that asks for a value's type expects several, and guards its uses itself.
        self._guarded = {tree.text(child) for call in tree.calls("type") for child in call.children}
        self._mismatches: list[tuple[Node, str, str, str]] = []
        # For the text of each operand, the values of its own type with which it is compared.
        self._compared_with: dict[str, set[str]] = {}

    def run(self) -> Findings:
        for node in self._tree.nodes:
            inferred = self._infer(node) or ANY
            self._types[node] = ANY if self._tree.text(node) in self._guarded else inferred
        self._require_condition(self._tree.root)
        for node, subject, value, message in self._mismatches:
            if subject not in self._compared_with:
                self._findings.faults.setdefault(node, message)
            elif value not in self._compared_with[subject]:  # `in [true, "true"]` is only cautious
                self._findings.unknown[node] = message
        return self._findings

    def _infer(self, node: Node) -> ValueType:
        match node.kind:
            case "literal":
                return of_value(node.value)
            case "variable":
                return self._variable(node)
            case "select" | "has" | "index":
                member = self._member(node)
                return _BOOL if node.kind == "has" else member
            case "call" | "method":
                return self._call(node)
            case "loop":
                return self._loop(node)
            case "unary" | "binary":
                return self._operator(node)
            case "conditional":
                self._require_condition(node.children[0])
                return union(self._types[child] for child in node.children[1:])
            case "list":
                return (Variant("list", items=union(self._types[one] for one in node.children)),)
        return of_kinds("map")

    def _variable(self, node: Node) -> ValueType:
        if node.over:
            kinds = self._kinds(node.over)
            items = self._schema.items(self._types[node.over]) if "list" in kinds else ()
            is_argument = all(one.schemas for one in self._types[node.over] if one.kind == "map")
            keys = of_kinds("string") if is_argument else ANY
            return union([items, keys if "map" in kinds else ()])
        if node.is_args:
            return self._schema.arguments()
        return _VARIABLES.get(node.name, of_kinds("type"))

    def _member(self, node: Node) -> ValueType:
        target, name = node.children[0], node.key
        parent = self._types[target]
        if name is None:
            if self._require(node, target, ("list", "map"), "it has no items"):
                return ANY if "map" in self._kinds(target) else self._schema.items(parent)
            return ANY
        hint = f" Write size({self._text(target)})." if name in ("length", "size", "len") else ""
        if not self._require(node, target, ("map",), f"it has no field '{name}'", hint):
            return ANY
        declared = declared_fields(parent)
        if declared and name in declared:
            self._findings.known.add(node)
        elif declared and not target.is_args:  # an unknown argument has a warning of its own
            message = f"{self._text(target)} has no field '{name}'.{did_you_mean(name, declared)}"
            self._findings.unknown[node] = message
        return self._schema.field(parent, name)

    def _call(self, node: Node) -> ValueType:
        signature, arguments = SIGNATURES[node.name], node.children
        missing = len(signature.parameters) - len(arguments)
        lacks_zone = node.kind == "call" and missing > 0
        if (
            node.kind not in signature.styles
            or not 0 <= missing <= signature.optional
            or lacks_zone
        ):
            self._fail(node, f"{node.name} is written {signature.usage}")
            return ANY
        for argument, kinds in zip(arguments, signature.parameters, strict=False):
            hint = self._call_hint(node, argument)
            self._require(node, argument, kinds, f"{node.name} cannot take it", hint)
        if node.name in _TIME_LITERALS and arguments[0].string is not None:
            read, example = _TIME_LITERALS[node.name]
            try:
                read(arguments[0].string)
            except (ValueError, OverflowError):
                self._fail(node, f"a {node.name} is written as {example}")
        return ANY if node.name == "dyn" else of_kinds(signature.result)

    def _call_hint(self, call: Node, argument: Node) -> str:
        kinds, text = self._kinds(argument) - {"null"}, self._text(argument)
        if argument is not call.children[0]:
            return ""
        if call.name == "contains" and kinds <= {"list", "map"}:
            return f" Write {self._text(call.children[1])} in {text}."
        if call.name in times.CLOCK_FUNCTIONS:
            return f" Write timestamp({text})." if kinds == {"string"} else ""
        return f" Test each item with {text}.all(item, ...)." if kinds == {"list"} else ""

    def _loop(self, node: Node) -> ValueType:
        target, *body = node.children
        self._require(node, target, ("list", "map"), f"{node.name} cannot loop over it")
        for condition in body[:-1] if node.name == "map" else body:
            self._require_condition(condition)
        if node.name == "map":
            return (Variant("list", items=self._types[body[-1]]),)
        if node.name == "filter":
            is_list = "map" not in self._kinds(target)
            items = self._schema.items(self._types[target]) if is_list else ANY
            return (Variant("list", items=items),)
        return _BOOL

    def _operator(self, node: Node) -> ValueType:
        left, right = node.children[0], node.children[-1]
        if node.name in ("!", "&&", "||"):
            for operand in node.children:
                self._require_condition(operand)
        elif node.kind == "unary":
            kinds = (*NUMBERS, "duration")
            self._require(node, left, kinds, "it has no sign")
            return of_kinds(*sorted(self._kinds(left).intersection(kinds)))
        elif node.name in ("==", "!="):
            self._compare(node, left, right)
        elif node.name == "in":
            self._membership(node, left, right)
        elif node.name in ("<", "<=", ">", ">="):
            pairs = [(a, b) for a in self._kinds(left) & ORDERED for b in self._kinds(right)]
            if not any(are_comparable(*pair) for pair in pairs):
                self._fail_on_operands(node)
        else:
            keys = [(a, node.name, b) for a in self._kinds(left) for b in self._kinds(right)]
            results = {ARITHMETIC[key] for key in keys if key in ARITHMETIC}
            if not results:
                self._fail_on_operands(node)
            return of_kinds(*sorted(results))
        return _BOOL

    def _membership(self, node: Node, item: Node, container: Node) -> None:
        hint = f" Write {self._text(container)}.contains({self._text(item)})."
        kinds = self._kinds(container)
        hint = hint if "string" in kinds else ""
        if not self._require(node, container, ("list", "map"), "in cannot search it", hint):
            return
        if container.kind == "list":
            for member in container.children:
                self._compare(member, item, member)
        elif "map" not in kinds:
            items = self._schema.items(self._types[container])
            self._compare(node, container, item, items)

    def _compare(self, node: Node, subject: Node, other: Node, items: ValueType = ()) -> None:
        """Check that `other` can equal the subject or, if their type is given, one of its items."""
        if subject.kind == "literal" and not items:
            subject, other = other, subject
        own, theirs = items or self._types[subject], self._types[other]
        name = f"an item of {self._text(subject)}" if items else self._text(subject)
        never = f"so it never equals {self._text(other)}."
        text, value = self._tree.text(subject), self._tree.text(other).strip("\"'").lower()
        if any(are_comparable(a, b) for a in kinds_of(own) for b in kinds_of(theirs)):
            if kinds_of(theirs) != {"null"}:
                self._compared_with.setdefault(text, set()).add(value)
            self._compare_values(node, own, other, f"{name} is", never)
        elif kinds_of(theirs) != {"null"} or node is self._tree.root:  # a null check does no harm
            message = f"{name} is {_describe(own)}, {never}{self._conversion_hint(own, other)}"
            self._mismatches.append((node, text, value, message))

    def _compare_values(self, node: Node, own: ValueType, other: Node, lead: str, end: str) -> None:
        if other.kind != "literal" or not is_declared(own):
            return
        if can_be_equal(own, self._types[other]):
            self._findings.known.add(node)
            return
        values = list(dict.fromkeys(value for one in own for value in one.values or ()))
        shown = [json.dumps(v, ensure_ascii=False, default=str)[:40] for v in values]
        listed = ", ".join(shown[:_MAX_VALUES_SHOWN]) + ", ..." * (len(shown) > _MAX_VALUES_SHOWN)
        hint = did_you_mean(other.string or "", [v for v in values if isinstance(v, str)])
        choice = f"one of {listed}" if len(values) > 1 else f"always {listed}"
        self._findings.unknown[node] = f"{lead} {choice}, {end}{hint}"

    def _conversion_hint(self, own: ValueType, other: Node) -> str:
        kinds, text = kinds_of(own), other.string
        if text is not None and "timestamp" in kinds:
            return f" Write timestamp({self._text(other)})."
        if text is not None and "duration" in kinds:
            return f" Write duration({self._text(other)})."
        if text is not None:
            is_number = text.removeprefix("-").replace(".", "", 1).isdecimal()
            if (kinds & NUMBERS and is_number) or ("bool" in kinds and text in ("true", "false")):
                return f" Write {text} without quotes."
        return ""

    def _require_condition(self, node: Node) -> None:
        hint = " Compare it with a value."
        if node.kind == "select":
            hint = f" Compare it with a value, or write has({self._text(node)})."
        if "bool" not in self._kinds(node):
            message = f"{self._is(node)}, but a condition must be true or false.{hint}"
            self._findings.faults.setdefault(node, message)

    def _require(
        self, node: Node, operand: Node, kinds: Collection[str], effect: str, hint: str = ""
    ) -> bool:
        if kinds and self._kinds(operand).isdisjoint(kinds):
            self._findings.faults.setdefault(node, f"{self._is(operand)}, so {effect}.{hint}")
            return False
        return True

    def _fail_on_operands(self, node: Node) -> None:
        left, right = node.children
        hint = self._conversion_hint(self._types[left], right)
        kinds = (self._kinds(left) | self._kinds(right)) - {"null"}
        if left.kind == "binary" and self._kinds(left) == {"bool"}:
            hint = " Write a < b < c as a < b && b < c."
        elif kinds == NUMBERS:
            hint = " Convert with double() or int()."
        elif not hint and "string" in kinds:
            conversion = next((k for k in ("timestamp", "duration") if k in kinds), "double")
            hint = f" Convert text with {conversion}()." if kinds & ORDERED > {"string"} else ""
        self._fail(node, f"{self._is(left)}, and {self._is(right)}", hint)

    def _fail(self, node: Node, reason: str, hint: str = "") -> None:
        message = f"{self._text(node)} cannot be evaluated: {reason}.{hint}"
        self._findings.faults.setdefault(node, message)

    def _kinds(self, node: Node) -> frozenset[str]:
        return kinds_of(self._types[node])

    def _is(self, node: Node) -> str:
        return f"{self._text(node)} is {_describe(self._types[node])}"

    def _text(self, node: Node) -> str:
        text = " ".join(self._tree.text(node).split("\n"))
        return text if len(text) <= 80 else f"{text[:77]}..."


def _describe(value_type: ValueType) -> str:
    kinds = kinds_of(value_type)
    kinds -= {"int"} if "double" in kinds else set()
    ordered = sorted(kinds, key=lambda kind: (kind == "null", kind))
    return " or ".join(_NOUNS.get(kind, f"a {kind}") for kind in ordered)
