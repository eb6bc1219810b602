"""Argument rules: a grant's condition, in CEL, over `args`, `agent` and `now`."""

import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from gateway.clock import utc_now
from gateway.errors import OperatorError, did_you_mean
from gateway.jsontext import JsonObject
from gateway.policy.rules import engine
from gateway.policy.rules.paths import is_plain_absolute
from gateway.policy.rules.text import RuleText, is_string, read_rule

MAX_RULE_LENGTH = 2000

_VARIABLES = ("args", "agent", "now")
_MAX_VALUES = 20_000
_MAX_STEPS = 2_000_000
_CHARACTERS_A_STEP = 64
_SYNTAX_ERROR = re.compile(r"ERROR: <input>:(\d+):(\d+): (?:Syntax error: )?(.*?)(?: expecting|\n)")


@dataclass(frozen=True, slots=True)
class Facts:
    """What a rule may look at."""

    args: JsonObject
    agent: str | None
    now: datetime


class Unevaluable(Exception):
    """Says why a rule gave neither true nor false. It never quotes an argument's value."""


class Rule:
    def __init__(self, source: str) -> None:
        self.program = engine.cel().compile(source)
        self.text = read_rule(source)
        added = engine.ADDED_FUNCTIONS
        self._functions = {name: added[name] for name in self.program.functions() if name in added}

    def value(self, facts: Facts) -> object:
        args = facts.args
        if not self.text.reads_all:  # so a large argument that it ignores costs nothing
            args = {name: args[name] for name in self.text.arguments if name in args}
        if self.text.steps(*_measure(args)) > _MAX_STEPS:
            raise Unevaluable("the arguments are too large for it")
        variables = {"args": args, "agent": facts.agent, "now": facts.now}
        try:
            return self.program.execute(engine.cel().Context(variables, self._functions))
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # noqa: BLE001 - a panic in Rust is no Exception
            raise Unevaluable(self._explain(error)) from None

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


def holds(source: str, facts: Facts) -> bool:
    """Raises Unevaluable."""
    try:
        rule = compiled(source)
    except ValueError:
        raise Unevaluable("it does not compile") from None
    value = rule.value(facts)
    if not isinstance(value, bool):
        raise Unevaluable("it gave neither true nor false")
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
                raise Unevaluable("the arguments are too large for it")
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
        elif isinstance(value, Decimal) or (type(value) is int and not -(2**63) <= value < 2**64):
            # The library would round it, and judge a number that the tool will not get.
            raise Unevaluable("a number has more digits than a rule can compare")
    return 1 + values + characters // _CHARACTERS_A_STEP, longest


def check_rule(source: str) -> None:
    """Refuse a rule that could never be evaluated."""
    if not source.strip() or len(source) > MAX_RULE_LENGTH or "\0" in source:
        raise OperatorError(
            f"A rule is 1 to {MAX_RULE_LENGTH} characters of CEL: args.repo == 'a/b'"
        )
    try:
        rule = compiled(source)
    except ValueError as error:
        found = _SYNTAX_ERROR.search(str(error))
        place = f" at line {found[1]}, column {found[2]}: {found[3][:100]}" if found else ""
        raise OperatorError(f"The rule is not valid CEL{place}.") from None
    _check_names(rule)
    _check_literals(rule.text)
    if rule.text.steps(1, 0) > _MAX_STEPS:
        raise OperatorError("The rule would take too long. Nest fewer loops in it.")
    try:
        is_sound = isinstance(rule.value(Facts({}, "agent", utc_now())), bool)
    except Unevaluable as problem:
        if "args" not in rule.text.tokens:
            raise OperatorError(f"The rule cannot be evaluated: {problem}.") from None
        return
    if not is_sound:
        raise OperatorError("The rule must give true or false.")


def _check_names(rule: Rule) -> None:
    known = {*_VARIABLES, *engine.TYPE_NAMES, *rule.text.loop_variables}
    for name in rule.program.variables():
        if name not in known:
            raise OperatorError(
                f"The rule uses {name}, but a rule sees only args, agent and now. "
                f'For an argument write args.{name}, and for text "{name}".'
            )
    for name in rule.program.functions():
        if name.isidentifier() and name not in engine.FUNCTIONS:
            hint = did_you_mean(name, engine.FUNCTIONS)
            raise OperatorError(f"The rule calls {name}, which is not a function.{hint}")


def _check_literals(text: RuleText) -> None:
    for *others, last in text.calls_of("matches"):
        # A caller's own expression could take any time.
        if others or _literal(last) is None:
            raise OperatorError("matches takes one expression, in quotes: args.name.matches('^a')")
        try:
            engine.cel().evaluate(f"''.matches({last[0]})")
        except RuntimeError:
            raise OperatorError(f"{last[0]} is not a regular expression in RE2 syntax.") from None
    for *_, last in text.calls_of("under"):
        if (folder := _literal(last)) is not None and not is_plain_absolute(folder):
            raise OperatorError(f'under takes an absolute folder, such as "/srv", not {last[0]}.')
    for name in engine.CLOCK_FUNCTIONS:
        for *_, last in text.calls_of(name):
            if (zone := _literal(last)) is not None and zone not in engine.time_zones():
                hint = did_you_mean(zone, engine.time_zones())
                raise OperatorError(f"{last[0]} is not a time zone.{hint}")


def _literal(tokens: tuple[str, ...]) -> str | None:
    if len(tokens) == 1 and is_string(tokens[0]):
        return str(engine.cel().evaluate(tokens[0]))
    return None
