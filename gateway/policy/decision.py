"""Whether a caller may do a thing, and why. Pure functions: every entrance asks these."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from gateway.core.grant import Effect, Grant
from gateway.policy.rules import RuleEvaluationError, RuleInput, evaluate_rule


@dataclass(frozen=True)
class Decision:
    effect: Effect
    reason: str
    grant: Grant | None = None
    provisional: bool = False  # rules apply, so ask again with the arguments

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
    """Judge a tool, or with `tool=None` the category's resources and prompts.

    Without `rule_input`, a tool is denied only if no arguments could let it through.
    """
    matching = [grant for grant in grants if grant.pattern.matches(category, tool)]
    plain = [grant for grant in matching if grant.condition is None]
    ruled = [grant for grant in matching if grant.condition is not None]
    by_plain = _strongest(plain, public)
    if by_plain.denied and by_plain.grant is not None:
        return by_plain
    if tool is None:
        # They have no arguments to judge and no way to wait, so either demand closes them.
        for grant in matching:
            if grant.condition is not None or grant.effect == "approval":
                return Decision("deny", f"only tools can meet the grant: {grant}", grant)
    if not ruled:
        return by_plain
    hopeful = _strongest([grant for grant in matching if grant.effect != "deny"], public)
    if hopeful.denied:
        return hopeful
    if rule_input is None:
        return replace(hopeful, provisional=True)
    return _by_rules(plain, ruled, public, rule_input)


def _by_rules(
    plain: list[Grant], ruled: list[Grant], public: bool, rule_input: RuleInput
) -> Decision:
    held = []
    for grant in ruled:
        try:
            if evaluate_rule(str(grant.condition), rule_input):
                held.append(grant)
        except RuleEvaluationError as problem:
            return Decision("deny", f"a rule could not be evaluated, as {problem}: {grant}", grant)
    decision = _strongest([*held, *plain], public)
    required = [grant for grant in ruled if grant.effect == "allow"]
    if not held and (required or decision.denied):
        unmet = required or [grant for grant in ruled if grant.effect == "approval"]
        return Decision("deny", f"no rule holds: {'; '.join(map(str, unmet))}", unmet[0])
    return decision


def _strongest(grants: Sequence[Grant], public: bool) -> Decision:
    for effect in ("deny", "approval", "allow"):
        for grant in grants:
            if grant.effect == effect:
                return Decision(grant.effect, f"grant: {grant}", grant)
    return Decision("allow", "public") if public else Decision("deny", "no grant matches")


@lru_cache(maxsize=32768)
def decide_cached(
    grants: tuple[Grant, ...], category: str, tool: str | None, public: bool
) -> Decision:
    """`decide`, remembered. Agents with the same grants share the answer."""
    return decide(grants, category, tool, public)


@lru_cache(maxsize=32768)
def decide_category(grants: tuple[Grant, ...], category: str, public: bool) -> Decision:
    """Judge whether a caller may speak to a category at all."""
    reaching = [grant for grant in grants if grant.pattern.reaches(category)]
    for grant in reaching:
        if grant.effect == "deny" and grant.condition is None and grant.pattern.tool is None:
            return Decision("deny", f"grant: {grant}", grant)
    for grant in reaching:
        if grant.effect != "deny":
            return Decision("allow", f"grant: {grant}", grant)
    return _strongest((), public)
