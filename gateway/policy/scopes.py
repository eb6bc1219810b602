"""Narrowing the decision on an agent's grants by a sub-key's scopes. It can never widen one."""

from collections.abc import Iterable
from dataclasses import replace

from gateway.core.grant import Grant
from gateway.core.patterns import Pattern
from gateway.core.sub_key import Scope, SubKey
from gateway.core.tool import Tool
from gateway.jsontext import JsonObject
from gateway.policy.argument_faults import Fault, rule_faults
from gateway.policy.decision import Decision
from gateway.policy.rules import RuleEvaluationError, RuleInput, evaluate_rule

SCOPE_OF = "the scope of "  # in the reason for each refusal by a scope, before its sub-key's id

_EVERYTHING = Pattern("*", None)


def narrow_admission(decision: Decision, sub_key: SubKey, category: str) -> Decision:
    if not decision.denied:
        for scope in sub_key.scopes:
            if scope.tools_in(category) is None:
                return _outside(scope)
    return decision


def narrow(decision: Decision, sub_key: SubKey, category: str, tool: str | None) -> Decision:
    """Narrow a decision that was made without arguments. A scope's rule makes it provisional."""
    if decision.denied:
        return decision
    has_rule = False
    for scope in sub_key.scopes:
        if not scope.includes(category, tool):
            return _outside(scope)
        has_rule = has_rule or scope.condition is not None
    return replace(decision, provisional=True) if has_rule else decision


def scope_fault(
    scopes: Iterable[Scope], tool: Tool, arguments: JsonObject, checked: object, seen: RuleInput
) -> Fault | None:
    """Return why a scope's rule refuses a call, or None if the rule of every scope holds."""
    rules = {
        Grant(_EVERYTHING, "allow", scope.condition): scope
        for scope in scopes
        if scope.condition is not None
    }
    if not rules:
        return None
    for grant, fault in rule_faults(tool, arguments, checked, seen.args, list(rules)).items():
        reason = fault.reason.removesuffix(f": {grant}")
        return Fault(f"{reason}, in {SCOPE_OF}{rules[grant]}", fault.advice)
    for scope in rules.values():
        try:
            if not evaluate_rule(str(scope.condition), seen, untrusted=True):
                return Fault(f"the rule does not hold, in {SCOPE_OF}{scope}")
        except RuleEvaluationError as error:
            return Fault(f"a rule could not be evaluated, as {error}, in {SCOPE_OF}{scope}")
    return None


def _outside(scope: Scope) -> Decision:
    return Decision("deny", f"outside {SCOPE_OF}{scope.key_id}")
