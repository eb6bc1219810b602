"""Checks that a rule must pass before it is stored."""

import re

from gateway.clock import utc_now
from gateway.errors import OperatorError, did_you_mean
from gateway.policy.rules import engine
from gateway.policy.rules.evaluation import (
    MAX_STEPS,
    Rule,
    RuleEvaluationError,
    RuleInput,
    compile_rule,
)
from gateway.policy.rules.paths import is_plain_absolute
from gateway.policy.rules.text import RuleText, is_string

MAX_RULE_LENGTH = 2000

_VARIABLES = ("args", "agent", "now")
_SYNTAX_ERROR = re.compile(r"ERROR: <input>:(\d+):(\d+): (?:Syntax error: )?(.*?)(?: expecting|\n)")


def check_rule(source: str) -> None:
    """Refuse a rule that could never be evaluated."""
    if not source.strip() or len(source) > MAX_RULE_LENGTH or "\0" in source:
        raise OperatorError(
            f"A rule is 1 to {MAX_RULE_LENGTH} characters of CEL: args.repo == 'a/b'"
        )
    try:
        rule = compile_rule(source)
    except ValueError as error:
        found = _SYNTAX_ERROR.search(str(error))
        place = f" at line {found[1]}, column {found[2]}: {found[3][:100]}" if found else ""
        raise OperatorError(f"The rule is not valid CEL{place}.") from None
    _check_names(rule)
    _check_literals(rule.text)
    if rule.text.steps(1, 0) > MAX_STEPS:
        raise OperatorError("The rule would take too long. Nest fewer loops in it.")
    try:
        is_boolean = isinstance(rule.evaluate(RuleInput({}, "agent", utc_now())), bool)
    except RuleEvaluationError as error:
        if "args" not in rule.text.tokens:
            raise OperatorError(f"The rule cannot be evaluated: {error}.") from None
        return
    if not is_boolean:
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
        # A regular expression that a caller supplies could take unbounded time.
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
