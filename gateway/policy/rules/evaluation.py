"""Compiling and evaluating a rule, within a bound on its cost."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from gateway.jsontext import JsonObject
from gateway.policy.rules import engine
from gateway.policy.rules.cost import RuleCost
from gateway.policy.rules.names import (
    find_named_paths,
    reads_all_arguments,
    reads_of_claims,
    top_level_arguments,
)
from gateway.policy.rules.syntax import parse
from gateway.policy.rules.translation import translate

_MAX_VALUES = 20_000
MAX_STEPS = 2_000_000
_CHARACTERS_PER_STEP = 64
# For a rule that an agent wrote. It could be all work, so each of its nodes is charged.
_MAX_UNTRUSTED_STEPS = 200_000


@dataclass(frozen=True, slots=True)
class RuleInput:
    """The variables that a rule can read."""

    args: JsonObject
    agent: str | None
    now: datetime
    claims: JsonObject | None = None  # only a person or a workload has them


class RuleEvaluationError(Exception):
    """A rule gave neither true nor false. The message never quotes an argument's value."""


class Rule:
    """A compiled CEL expression."""

    def __init__(self, source: str) -> None:
        self.tree = parse(source)
        self.cost = RuleCost(self.tree)
        find_named_paths(self.tree)  # a rule whose names cannot be listed must not compile
        self._arguments = top_level_arguments(self.tree)
        self._reads_all = reads_all_arguments(self.tree)
        self.reads_arguments = self._reads_all or bool(self._arguments)
        self.claims = reads_of_claims(self.tree)
        self._program = engine.cel().compile(translate(self.tree))
        added = engine.ADDED_FUNCTIONS
        self._functions = {name: added[name] for name in self._program.functions() if name in added}

    def max_steps(self, untrusted: bool) -> int:
        return _MAX_UNTRUSTED_STEPS // len(self.tree.nodes) if untrusted else MAX_STEPS

    def evaluate(self, rule_input: RuleInput, untrusted: bool = False) -> object:
        args = rule_input.args
        if not self._reads_all:  # so a large argument that it ignores costs nothing
            args = {name: args[name] for name in self._arguments if name in args}
        variables = {"args": args, "agent": rule_input.agent, "now": rule_input.now.astimezone(UTC)}
        measured = args
        if self.claims:
            variables["claims"] = claims = self._claims_read(rule_input.claims)
            measured = {"args": args, "claims": claims}
        if self.cost.steps(*_measure(measured)) > self.max_steps(untrusted):
            raise RuleEvaluationError("the arguments are too large for it")
        try:
            return self._program.execute(engine.cel().Context(variables, self._functions))
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # noqa: BLE001 - a panic in Rust is not an Exception
            raise RuleEvaluationError(self._explain(error)) from None

    def _claims_read(self, claims: JsonObject | None) -> JsonObject:
        if claims is None:
            raise RuleEvaluationError("the caller has no claims")
        if None in self.claims:
            return claims
        return {name: claims[name] for name in self.claims if name is not None and name in claims}

    def _explain(self, error: BaseException) -> str:
        """Describe the error in our own words, since the library's messages quote values."""
        if isinstance(error, KeyError):
            name = str(error.args[0])
            is_in_rule = any(node.key == name for node in self.tree.nodes)
            return f"'{name}' is absent" if is_in_rule else "a key is absent"
        if isinstance(error, IndexError):
            return "an index is out of range"
        if isinstance(error, ArithmeticError):
            return "a number overflowed or was divided by zero"
        failed = re.match(r"(?:Function|Undefined variable or function:) '([A-Za-z]+)", str(error))
        if failed and self.tree.calls(failed[1]):
            return f"{failed[1]} cannot take the value that it was given"
        return "a value is null or of the wrong type"


compile_rule = lru_cache(maxsize=4096)(Rule)


def reads_arguments(source: str) -> bool:
    """Whether a rule uses `args`. One that does not compile uses nothing, and denies."""
    try:
        return compile_rule(source).reads_arguments
    except ValueError:
        return False


def named_claims(source: str) -> frozenset[str]:
    """Return the claims whose values a valid rule reads by name."""
    nodes = compile_rule(source).tree.nodes
    reads = [node for node in nodes if node.kind in ("select", "index")]
    return frozenset(node.key for node in reads if node.key and node.children[0].is_claims)


def evaluate_rule(source: str, rule_input: RuleInput, *, untrusted: bool = False) -> bool:
    """Return whether the rule is true for this input, or raise RuleEvaluationError."""
    try:
        rule = compile_rule(source)
    except ValueError:
        raise RuleEvaluationError("it does not compile") from None
    value = rule.evaluate(rule_input, untrusted)
    if not isinstance(value, bool):
        raise RuleEvaluationError("it gave neither true nor false")
    return value


def _measure(args: JsonObject) -> tuple[int, int]:
    """Return the steps needed to copy the arguments, and the size of their largest collection."""
    values = characters = max_length = 0
    stack: list[Any] = [args]
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            characters += len(value)
        elif isinstance(value, dict | list):
            values, max_length = values + len(value), max(max_length, len(value))
            if values > _MAX_VALUES:
                raise RuleEvaluationError("the arguments are too large for it")
            stack += [*value, *value.values()] if isinstance(value, dict) else value
        elif isinstance(value, Decimal) or (type(value) is int and not -(2**63) <= value < 2**64):
            # The library would round it, and compare a number that the tool will not get.
            raise RuleEvaluationError("a number has more digits than a rule can compare")
    return 1 + values + characters // _CHARACTERS_PER_STEP, max_length
