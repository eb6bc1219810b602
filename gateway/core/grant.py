"""What policy says about an agent: its grants and its rate limits."""

from dataclasses import dataclass
from functools import cached_property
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
    """A tuple of grants that caches its hash, since it is a key of the decision cache."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


@dataclass(frozen=True, slots=True)
class Limit:
    """A rate limit on the tools that a pattern matches."""

    id: int
    pattern: Pattern
    calls: int
    period: str

    def __str__(self) -> str:
        return f"{self.calls}/{self.period} on {self.pattern}"
