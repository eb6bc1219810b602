"""What policy says about an agent: its grants and its rate limits."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from gateway.core.patterns import Pattern

Effect = Literal["allow", "approval", "deny"]

PERIOD_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


@dataclass(frozen=True, slots=True)
class Grant:
    """Allows or denies the tools that a pattern matches, or requires approval for them."""

    pattern: Pattern
    effect: Effect = "allow"
    condition: str | None = None  # its argument rule, in CEL
    role: str | None = None  # the role that holds it; None for an agent's own

    def __str__(self) -> str:
        rule = "" if self.condition is None else f" when {self.condition}"
        return f"{self.effect} {self.pattern}{rule}"


class Grants(tuple[Grant, ...]):
    """A tuple of grants that is quick to search, and to hash and compare as the key of a cache.

    An agent's has all of its layers: first its own grants, then each role's, by the role's name.
    """

    def matching(self, category: str, tool: str | None) -> list[Grant]:
        """Return the grants whose patterns match, in their order."""
        name = tool or ""
        return [
            grant
            for substring, grant in _index(self, category)
            if substring in name and grant.pattern.matches(category, tool)
        ]

    @cached_property
    def _text(self) -> str:
        return repr(self)

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self._text == other._text if isinstance(other, Grants) else super().__eq__(other)


@lru_cache(maxsize=4096)
def _index(grants: Grants, category: str) -> list[tuple[str, Grant]]:
    """Return a category's grants, each with a substring that rules out most tools cheaply."""
    return [
        (grant.pattern.tool_substring(), grant)
        for grant in grants
        if grant.pattern.matches_category(category)
    ]


def layers_of(grants: Iterable[Grant]) -> dict[str | None, list[Grant]]:
    """Group grants by their role. The key None has an agent's own."""
    layers: dict[str | None, list[Grant]] = {}
    for grant in grants:
        layers.setdefault(grant.role, []).append(grant)
    return layers


@dataclass(frozen=True, slots=True)
class Limit:
    """A rate limit on the tools that a pattern matches."""

    id: int  # negated for a role's limit, whose table numbers its rows separately
    pattern: Pattern
    calls: int
    period: str
    role: str | None = None  # the role that holds it; None for an agent's own

    def __str__(self) -> str:
        return f"{self.calls}/{self.period} on {self.pattern}"


@dataclass(frozen=True, slots=True)
class Policy:
    """The grants and limits that apply to an agent, with those of its roles."""

    grants: Grants
    limits: tuple[Limit, ...] = ()
    roles: tuple[str, ...] = ()
