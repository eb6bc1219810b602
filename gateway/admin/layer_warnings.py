"""Warnings about a grant that another of an agent's layers makes pointless."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gateway.core.grant import Grant, Grants
from gateway.core.patterns import Pattern


def layer_warnings(new: Sequence[Grant], agents: Mapping[str, Sequence[Grant]]) -> list[str]:
    """Compare new grants with each agent's other layers. Its grants include the new ones."""
    alike = defaultdict(list)  # most members of a role have equal grants
    for agent, grants in agents.items():
        alike[Grants(grants)].append(agent)
    affected: dict[str, list[str]] = defaultdict(list)
    for grants, names in alike.items():
        for problem in dict.fromkeys(_problems(new, grants)):
            affected[problem] += names
    return [
        f"For {min(names)}{f' and {len(names) - 1} more' if names[1:] else ''}, {problem}"
        for problem, names in affected.items()
    ]


def _problems(new: Sequence[Grant], grants: Grants) -> Iterator[str]:
    for grant in new:
        for other in grants:
            if other.role != grant.role:
                yield from _overrules(grant, other, grants)
                yield from _overrules(other, grant, grants)


def _overrules(winner: Grant, loser: Grant, grants: Grants) -> Iterator[str]:
    if winner.condition is not None:
        return
    if winner.effect == "deny":
        if loser.effect != "deny" and winner.pattern.covers(loser.pattern):
            yield f"{_named(loser)} has no effect: it is shadowed by {_named(winner)}."
    elif loser.effect == "allow" and loser.condition is not None:
        common = _narrower(winner.pattern, loser.pattern)
        if common is not None and not _is_restricted(common, winner.role, grants):
            yield (
                f"the rule of {_named(loser)} does not restrict {common}, since {_named(winner)} "
                "needs no rule. To restrict it, add a deny with the opposite rule."
            )


def _narrower(one: Pattern, other: Pattern) -> Pattern | None:
    if one.covers(other):
        return other
    return one if other.covers(one) else None


def _is_restricted(pattern: Pattern, role: str | None, grants: Grants) -> bool:
    """Whether this layer has an allow's rule for the whole pattern, or any layer denies it."""
    return any(
        grant.pattern.covers(pattern)
        and (
            (grant.effect == "deny" and grant.condition is None)
            or (grant.effect == "allow" and grant.condition is not None and grant.role == role)
        )
        for grant in grants
    )


def _named(grant: Grant) -> str:
    return f"its own '{grant}'" if grant.role is None else f"'{grant}' in the role {grant.role}"
