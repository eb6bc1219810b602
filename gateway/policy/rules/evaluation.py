"""Argument rules: a grant's condition, in CEL, over `args`, `agent` and `now`."""

import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from gateway.jsontext import JsonObject
from gateway.policy.rules import engine
from gateway.policy.rules.text import read_rule

_MAX_VALUES = 20_000
MAX_STEPS = 2_000_000
_CHARACTERS_A_STEP = 64


@dataclass(frozen=True, slots=True)
class RuleInput:
    """What a rule may look at."""

    args: JsonObject
    agent: str | None
    now: datetime


class RuleEvaluationError(Exception):
    """Says why a rule gave neither true nor false. It never quotes an argument's value."""


class Rule:
    def __init__(self, source: str) -> None:
        self.program = engine.cel().compile(source)
        self.text = read_rule(source)
        added = engine.ADDED_FUNCTIONS
        self._functions = {name: added[name] for name in self.program.functions() if name in added}

    def value(self, rule_input: RuleInput) -> object:
        args = rule_input.args
        if not self.text.reads_all:  # so a large argument that it ignores costs nothing
            args = {name: args[name] for name in self.text.arguments if name in args}
        if self.text.steps(*_measure(args)) > MAX_STEPS:
            raise RuleEvaluationError("the arguments are too large for it")
        variables = {"args": args, "agent": rule_input.agent, "now": rule_input.now}
        try:
            return self.program.execute(engine.cel().Context(variables, self._functions))
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # noqa: BLE001 - a panic in Rust is no Exception
            raise RuleEvaluationError(self._explain(error)) from None

    def _explain(self, error: BaseException) -> str:
        """In our own words, since the library's repeat values."""
        if isinstance(error, KeyError):
            name = str(error.args[0])
            is_written = name in self.text.arguments or name in self.text.tokens
            return f"'{name}' is absent" if is_written else "a key is absent"
        if isinstance(error, IndexError):
            return "an index is out of range"
        if isinstance(error, ArithmeticError):
            return "a number overflowed or was divided by zero"
        failed = re.match(r"(?:Function|Undefined variable or function:) '(\w+)'", str(error))
        if failed and failed[1] in self.text.tokens:
            return f"{failed[1]} cannot take the value that it was given"
        return "a value is null or of the wrong type"


compiled = lru_cache(maxsize=4096)(Rule)


def evaluate_rule(source: str, rule_input: RuleInput) -> bool:
    """Raises RuleEvaluationError."""
    try:
        rule = compiled(source)
    except ValueError:
        raise RuleEvaluationError("it does not compile") from None
    value = rule.value(rule_input)
    if not isinstance(value, bool):
        raise RuleEvaluationError("it gave neither true nor false")
    return value


def _measure(args: JsonObject) -> tuple[int, int]:
    """The steps that it takes to copy the arguments, and the length of their longest list."""
    values = characters = longest = 0
    waiting: list[Any] = [args]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            characters += len(value)
        elif isinstance(value, dict | list):
            values, longest = values + len(value), max(longest, len(value))
            if values > _MAX_VALUES:
                raise RuleEvaluationError("the arguments are too large for it")
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
        elif isinstance(value, Decimal) or (type(value) is int and not -(2**63) <= value < 2**64):
            # The library would round it, and judge a number that the tool will not get.
            raise RuleEvaluationError("a number has more digits than a rule can compare")
    return 1 + values + characters // _CHARACTERS_A_STEP, longest
