"""The policy decision: whether grants allow a call, and why. These functions are pure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from gateway.core.grant import Effect, Grant, Grants
from gateway.policy.rules import RuleEvaluationError, RuleInput, evaluate_rule


@dataclass(frozen=True)
class Decision:
    """The effect that applies to a call, the reason, and the grant that decided it."""

    effect: Effect
    reason: str
    grant: Grant | None = None
    provisional: bool = False  # rules apply, so decide again with the arguments

    @cached_property
    def denied(self) -> bool:
        return self.effect == "deny"


def decide(
    grants: Sequence[Grant],
    category: str,
    tool: str | None,
    public: bool,
    rule_input: RuleInput | None = None,
) -> Decision:
    """Decide for a tool, or with `tool=None` for the category's resources and prompts.

    Without `rule_input`, a tool is denied only if no arguments could get it allowed.
    """
    indexed = grants if isinstance(grants, Grants) else Grants(grants)
    matching = indexed.matching(category, tool)
    unconditional = [grant for grant in matching if grant.condition is None]
    conditional = [grant for grant in matching if grant.condition is not None]
    without_rules = _by_precedence(unconditional, public)
    if without_rules.denied and without_rules.grant is not None:
        return without_rules
    if tool is None:
        # Resources and prompts have no arguments for a rule and cannot be held for approval,
        # so a grant that needs either one denies them.
        for grant in matching:
            if grant.condition is not None or grant.effect == "approval":
                return Decision("deny", f"only tools can meet the grant: {grant}", grant)
    if not conditional:
        return without_rules
    best_case = _by_precedence([grant for grant in matching if grant.effect != "deny"], public)
    if best_case.denied:
        return best_case
    if rule_input is None:
        return replace(best_case, provisional=True)
    return _decide_with_rules(unconditional, conditional, public, rule_input)


def _decide_with_rules(
    unconditional: list[Grant], conditional: list[Grant], public: bool, rule_input: RuleInput
) -> Decision:
    satisfied = []
    for grant in conditional:
        try:
            if evaluate_rule(str(grant.condition), rule_input):
                satisfied.append(grant)
        except RuleEvaluationError as error:
            return Decision("deny", f"a rule could not be evaluated, as {error}: {grant}", grant)
    decision = _by_precedence([*satisfied, *unconditional], public)
    required = [grant for grant in conditional if grant.effect == "allow"]
    if not satisfied and (required or decision.denied):
        unmet = required or [grant for grant in conditional if grant.effect == "approval"]
        return Decision("deny", f"no rule holds: {'; '.join(map(str, unmet))}", unmet[0])
    return decision


def _by_precedence(grants: Sequence[Grant], public: bool) -> Decision:
    for effect in ("deny", "approval", "allow"):
        for grant in grants:
            if grant.effect == effect:
                return Decision(grant.effect, f"grant: {grant}", grant)
    return Decision("allow", "public") if public else Decision("deny", "no grant matches")


@lru_cache(maxsize=32768)
def decide_cached(grants: Grants, category: str, tool: str | None, public: bool) -> Decision:
    """Return the cached result of `decide`. Agents with equal grants share an entry."""
    return decide(grants, category, tool, public)


@lru_cache(maxsize=32768)
def decide_admission(grants: Grants, category: str, public: bool) -> Decision:
    """Decide whether a caller may send any request to a category."""
    relevant = [grant for grant in grants if grant.pattern.matches_category(category)]
    for grant in relevant:
        if grant.effect == "deny" and grant.condition is None and grant.pattern.tool is None:
            return Decision("deny", f"grant: {grant}", grant)
    for grant in relevant:
        if grant.effect != "deny":
            return Decision("allow", f"grant: {grant}", grant)
    return _by_precedence((), public)
