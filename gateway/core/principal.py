"""A caller, as the database described it at one moment."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gateway.core.patterns import Pattern

Effect = Literal["allow", "approval", "deny"]

PERIOD_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}

RUNNABLE_PREFIX = "run:"  # of the agent that a runnable agent calls tools as


@dataclass(frozen=True, slots=True)
class Grant:
    pattern: Pattern
    effect: Effect = "allow"
    condition: str | None = None  # its rule, in CEL

    def __str__(self) -> str:
        rule = "" if self.condition is None else f" when {self.condition}"
        return f"{self.effect} {self.pattern}{rule}"


class Grants(tuple[Grant, ...]):
    """Quick to hash, since decisions are remembered by it."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


@dataclass(frozen=True, slots=True)
class Limit:
    id: int
    pattern: Pattern
    calls: int
    period: str

    def __str__(self) -> str:
        return f"{self.calls}/{self.period} on {self.pattern}"


@dataclass(frozen=True, slots=True, eq=False)
class Principal:
    agent: str | None
    key_id: str | None = None
    grants: tuple[Grant, ...] = ()
    expires_at: float | None = None  # Unix time
    rejection: str | None = None  # why it is refused outright, in words for the caller
    version: int = 0  # the access version that it was read under
    limits: tuple[Limit, ...] = ()


ANONYMOUS = Principal(agent=None)
