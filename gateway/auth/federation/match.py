"""Match rules: which claims let a person or a workload in, and with which roles."""

from dataclasses import dataclass

from gateway.clock import utc_now
from gateway.config.federation import AdminLevel, MatchRule, ProviderSection, SignInRule
from gateway.jsontext import JsonObject, as_object
from gateway.policy.rules import RuleEvaluationError, RuleInput, evaluate_rule


@dataclass(frozen=True, slots=True)
class Match:
    """What a provider's rules make of one set of claims."""

    roles: tuple[str, ...] = ()  # of all the rules that hold, sorted
    admin_levels: frozenset[AdminLevel] = frozenset()  # likewise
    failure: str | None = None  # if no rule holds: why, for the operator, with no claim's value


def match_claims(section: ProviderSection, claims: JsonObject) -> Match:
    """Evaluate every rule. One that cannot be evaluated does not hold."""
    rule_input = RuleInput({}, None, utc_now(), claims)
    holding: list[MatchRule] = []
    problems = []
    for number, rule in enumerate(section.match, 1):
        try:
            if evaluate_rule(rule.when, rule_input):
                holding.append(rule)
        except RuleEvaluationError as error:
            problems.append(f"rule {number} could not be evaluated, as {error}")
    if not holding:
        return Match(failure="; ".join(["no match rule holds", *overage(claims), *problems]))
    return Match(
        tuple(sorted({role for rule in holding for role in rule.roles})),
        frozenset(rule.admin for rule in holding if isinstance(rule, SignInRule) and rule.admin),
    )


def overage(claims: JsonObject) -> list[str]:
    """Entra ID replaces a long list of groups with a reference to it."""
    if "groups" in as_object(claims.get("_claim_names")):
        return ["the provider left the groups out, as there are too many, so match on app roles"]
    return []
