"""The policy decision: whether grants allow a call, and why. These functions are pure.

An agent's own grants are one layer, and each role's grants are another. Each layer is judged
alone, and `_join` combines them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from gateway.core.grant import Effect, Grant, Grants, layers_of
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

    @cached_property
    def role(self) -> str | None:
        return self.grant.role if self.grant else None


class _Rules:
    """Evaluates the rules for one call, each at most once."""

    def __init__(self, rule_input: RuleInput, unreliable: Mapping[Grant, str]) -> None:
        self._input = rule_input
        self._unreliable = unreliable
        self._results: dict[str | None, bool] = {None: True}

    def first_failure(self, grants: Sequence[Grant]) -> Decision | None:
        """Evaluate these grants' rules. Return a denial if one cannot be evaluated."""
        for grant, reason in self._unreliable.items():
            if grant in grants:
                return decided_by(grant, "deny", reason)
        for grant in grants:
            if grant.condition not in self._results:
                try:
                    holds = evaluate_rule(str(grant.condition), self._input)
                except RuleEvaluationError as error:
                    reason = f"a rule could not be evaluated, as {error}: {grant}"
                    return decided_by(grant, "deny", reason)
                self._results[grant.condition] = holds
        return None

    def satisfied(self, grants: Sequence[Grant]) -> list[Grant]:
        """Return those that apply, of grants for which `first_failure` found none."""
        return [grant for grant in grants if self._results[grant.condition]]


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
    return decide_matching(indexed.matching(category, tool), tool, public, rule_input)


def decide_matching(
    matching: Sequence[Grant],
    tool: str | None,
    public: bool,
    rule_input: RuleInput | None = None,
    unreliable: Mapping[Grant, str] | None = None,
) -> Decision:
    """Decide among the grants that match.

    `unreliable` gives, for a grant, the reason why its rule must count as one that cannot be
    evaluated.
    """
    rules = None if rule_input is None else _Rules(rule_input, unreliable or {})
    layers = layers_of(matching)
    if len(layers) < 2:  # a layer in which nothing matches has no say
        return _decide_layer(matching, tool, public, rules)
    return _join(matching, list(layers.values()), tool, public, rules)


def _join(
    matching: Sequence[Grant],
    layers: list[list[Grant]],
    tool: str | None,
    public: bool,
    rules: _Rules | None,
) -> Decision:
    """Denies and approvals bind every layer. An allow's rule binds only its own."""
    restrictions = [grant for grant in matching if grant.effect != "allow"]
    applying = [grant for grant in restrictions if grant.condition is None]
    has_rules = len(applying) < len(restrictions)
    if restrictions and (tool is None or any(grant.effect == "deny" for grant in applying)):
        return _decide_layer(restrictions, tool, public, None)
    if has_rules:
        if rules is None:
            return _decide_layer(matching, tool, public, None)  # the best case
        if failure := rules.first_failure(restrictions):
            return failure
        applying = rules.satisfied(restrictions)
    strictest = _by_precedence(applying, public=True)
    if strictest.denied:
        return strictest

    # Layers without rules come first, since one of them may settle the call.
    layers = sorted(layers, key=lambda layer: any(grant.condition for grant in layer))
    for layer in layers:
        decision = _decide_layer(layer, tool, False, rules)
        if not decision.denied:
            # An approval holds even if its own layer permits nothing. Otherwise a caller could
            # avoid it by failing an allow's rule in that layer.
            return replace(strictest, provisional=decision.provisional) if applying else decision
    with_allow = [layer for layer in layers if any(grant.effect == "allow" for grant in layer)]
    return _decide_layer(with_allow[0] if with_allow else matching, tool, public, rules)


def _decide_layer(
    matching: Sequence[Grant], tool: str | None, public: bool, rules: _Rules | None
) -> Decision:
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
                return decided_by(grant, "deny", f"only tools can meet the grant: {grant}")
    if not conditional:
        return without_rules
    best_case = _by_precedence([grant for grant in matching if grant.effect != "deny"], public)
    if best_case.denied:
        return best_case
    if rules is None:
        return replace(best_case, provisional=True)
    return _decide_with_rules(unconditional, conditional, public, rules)


def _decide_with_rules(
    unconditional: list[Grant], conditional: list[Grant], public: bool, rules: _Rules
) -> Decision:
    if failure := rules.first_failure(conditional):
        return failure
    satisfied = rules.satisfied(conditional)
    decision = _by_precedence([*satisfied, *unconditional], public)
    required = [grant for grant in conditional if grant.effect == "allow"]
    if not satisfied and (required or decision.denied):
        unmet = required or [grant for grant in conditional if grant.effect == "approval"]
        return decided_by(unmet[0], "deny", f"no rule holds: {'; '.join(map(str, unmet))}")
    return decision


def _by_precedence(grants: Sequence[Grant], public: bool) -> Decision:
    for effect in ("deny", "approval", "allow"):
        for grant in grants:
            if grant.effect == effect:
                return decided_by(grant, grant.effect, f"grant: {grant}")
    return Decision("allow", "public") if public else Decision("deny", "no grant matches")


def decided_by(grant: Grant, effect: Effect, reason: str) -> Decision:
    """Return a decision whose reason names the grant's role, if it has one."""
    return Decision(effect, f"role {grant.role}, {reason}" if grant.role else reason, grant)


@lru_cache(maxsize=32768)
def decide_cached(grants: Grants, category: str, tool: str | None, public: bool) -> Decision:
    """Return the cached result of `decide`. Agents with equal grants share an entry."""
    return decide(grants, category, tool, public)


@lru_cache(maxsize=4096)
def matching_cached(grants: Grants, category: str, tool: str) -> Sequence[Grant]:
    """Return the grants that match a tool, so that a call under a rule scans no others."""
    return grants.matching(category, tool)


@lru_cache(maxsize=32768)
def decide_admission(grants: Grants, category: str, public: bool) -> Decision:
    """Decide whether a caller may send any request to a category. Layers make no difference."""
    relevant = [grant for grant in grants if grant.pattern.matches_category(category)]
    for grant in relevant:
        if grant.effect == "deny" and grant.condition is None and grant.pattern.tool is None:
            return decided_by(grant, "deny", f"grant: {grant}")
    for grant in relevant:
        if grant.effect != "deny":
            return decided_by(grant, "allow", f"grant: {grant}")
    return _by_precedence((), public)
