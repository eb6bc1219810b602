"""Checks that a rule must pass before it is stored."""

from collections.abc import Callable

from gateway.clock import utc_now
from gateway.errors import OperatorError, did_you_mean
from gateway.policy.rules import times
from gateway.policy.rules.evaluation import (
    Rule,
    RuleEvaluationError,
    RuleInput,
    compile_rule,
)
from gateway.policy.rules.hints import respelling
from gateway.policy.rules.paths import is_plain_absolute
from gateway.policy.rules.signatures import SIGNATURES, TYPE_NAMES
from gateway.policy.rules.syntax import LOOPS, Node, SyntaxTree, parse
from gateway.policy.rules.tokens import RuleSyntaxError

MAX_RULE_LENGTH = 2000
_MAX_UNTRUSTED_LENGTH = 500

_VARIABLES = ("args", "agent", "claims", "now")
_VariableCheck = Callable[[SyntaxTree, Node], None]


def check_rule(source: str, *, untrusted: bool = False) -> None:
    """Refuse an argument rule that could never be evaluated. An agent's own is `untrusted`."""
    _check(source, _check_variable, "args.repo == 'a/b'", untrusted)


def check_match_rule(source: str) -> None:
    """Do the same for a match rule, which sees only `claims`."""
    _check(source, _check_match_variable, "'staff' in claims.groups")


def _check(
    source: str, check_variable: _VariableCheck, example: str, untrusted: bool = False
) -> None:
    max_length = _MAX_UNTRUSTED_LENGTH if untrusted else MAX_RULE_LENGTH
    if not source.strip() or len(source) > max_length or "\0" in source:
        raise OperatorError(f"A rule is 1 to {max_length} characters of CEL: {example}")
    try:
        _check_names(parse(source), check_variable)
        rule = compile_rule(source)
    except RuleSyntaxError as error:
        lines = source[: error.offset].split("\n")
        place = f"line {len(lines)}, column {len(lines[-1]) + 1}"
        raise OperatorError(f"The rule is not valid CEL at {place}. {error}") from None
    except ValueError:
        raise OperatorError("The rule is not valid CEL, or is nested too deeply.") from None
    if untrusted and rule.tree.calls("matches"):  # a short expression can compile to megabytes
        raise OperatorError(
            "A sub-key's rule cannot use matches. Use startsWith, endsWith, contains or under."
        )
    _check_literals(rule.tree)
    if rule.cost.steps(1, 0) > rule.max_steps(untrusted):
        raise OperatorError("The rule would take too long. Nest fewer loops in it.")
    _check_result(rule)


def _check_result(rule: Rule) -> None:
    try:
        is_boolean = isinstance(rule.evaluate(RuleInput({}, "agent", utc_now(), {})), bool)
    except RuleEvaluationError as error:
        if not any(node.is_args or node.is_claims for node in rule.tree.nodes):
            raise OperatorError(f"The rule cannot be evaluated: {error}.") from None
        return
    if not is_boolean:
        hint = " Remove the quotes around it." if rule.tree.root.string else ""
        raise OperatorError(f"The rule must give true or false.{hint}")


def _check_names(tree: SyntaxTree, check_variable: _VariableCheck) -> None:
    for node in tree.nodes:
        name = node.name
        if node.kind == "variable" and not node.over:
            if name not in TYPE_NAMES:
                check_variable(tree, node)
        elif node.kind in ("call", "method") and name not in SIGNATURES:
            if name in LOOPS:
                raise OperatorError(f"Write {name} as list.{name}(item, expression).")
            hint = respelling(name) or did_you_mean(name, SIGNATURES).strip()
            raise OperatorError(f"The rule calls {name}, which is not a function. {hint}".strip())


def _check_variable(tree: SyntaxTree, variable: Node) -> None:
    if variable.name not in _VARIABLES:
        raise OperatorError(
            f"The rule uses {variable.name}, but a rule sees only args, agent, claims and now. "
            + _variable_hint(tree, variable)
        )


def _check_match_variable(tree: SyntaxTree, variable: Node) -> None:
    if (name := variable.name) != "claims":
        raise OperatorError(
            f"The rule uses {name}, but a match rule sees only claims. For a claim write "
            f'claims.{name} or claims["{name}"], and for text "{name}".'
        )


def _variable_hint(tree: SyntaxTree, variable: Node) -> str:
    name = variable.name
    for node in tree.nodes:
        if node.kind == "select" and tree.source[node.end : variable.start] == "-":
            parent = tree.text(node.children[0])
            return f'Write a name with a hyphen as {parent}["{node.name}-{name}"].'
    if name.lower() in ("true", "false", "null", "none", "nil", "undefined"):
        return respelling(name) or ""
    if name.lower() in ("args", "arg", "arguments", "params", "input"):
        return f"Write args for {name}."
    return f'For an argument write args.{name}, and for text "{name}".'


def _check_literals(tree: SyntaxTree) -> None:
    for call in tree.calls("matches"):
        # A regular expression that a caller supplies could take unbounded time.
        if len(call.children) != 2 or call.children[1].string is None:
            raise OperatorError("matches takes one expression, in quotes: args.name.matches('^a')")
        pattern = tree.text(call.children[1])
        try:
            Rule(f"''.matches({pattern})").evaluate(RuleInput({}, None, utc_now()))
        except RuleEvaluationError:
            raise OperatorError(f"{pattern} is not a regular expression in RE2 syntax.") from None
    for folder, text in _last_arguments(tree, "under"):
        if not is_plain_absolute(folder):
            raise OperatorError(f'under takes an absolute folder, such as "/srv", not {text}.')
    for zone, text in _last_arguments(tree, *times.CLOCK_FUNCTIONS):
        if not times.is_time_zone(zone):
            hint = did_you_mean(zone, times.time_zones())
            usage = ' Write a name such as "Europe/Lisbon", or an offset such as "-03:00".'
            raise OperatorError(f"{text} is not a time zone.{hint or usage}")


def _last_arguments(tree: SyntaxTree, *functions: str) -> list[tuple[str, str]]:
    """Return the value and the text of each string literal that ends a call of these functions."""
    last = [call.children[-1] for call in tree.calls(*functions) if call.children]
    return [(node.string, tree.text(node)) for node in last if node.string is not None]
