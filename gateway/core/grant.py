"""What policy says about an agent: its grants and its rate limits."""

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

    def __str__(self) -> str:
        rule = "" if self.condition is None else f" when {self.condition}"
        return f"{self.effect} {self.pattern}{rule}"


class Grants(tuple[Grant, ...]):
    """A tuple of grants that is quick to search, and to hash and compare as the key of a cache."""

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


@dataclass(frozen=True, slots=True)
class Limit:
    """A rate limit on the tools that a pattern matches."""

    id: int
    pattern: Pattern
    calls: int
    period: str

    def __str__(self) -> str:
        return f"{self.calls}/{self.period} on {self.pattern}"
