"""Limits."""

from dataclasses import asdict, dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct

from gateway.admin import limits
from gateway.admin.limits import StoredLimit
from gateway.console.api.operation import Context, Given, Page, PagedByNumber, Word


class NewLimit(Given):
    agent: Word
    rate: Annotated[
        str, Meta(description="Such as 100/minute: by the second, minute, hour or day.")
    ]
    pattern: Word = "*"


class ChosenLimits(Given):
    agent: Word
    pattern: Word = "*"
    period: Literal["second", "minute", "hour", "day"] | None = None


@dataclass(frozen=True, slots=True)
class SetLimit(StoredLimit):
    warnings: list[str]


class RemovedLimits(Struct):
    removed: list[StoredLimit]


async def list_limits(context: Context, given: PagedByNumber) -> Page[StoredLimit]:
    """List limits, oldest first, with how much of each is used."""
    found = await limits.list_limits(
        context.database, given.agent, after=given.last_id, limit=given.with_spare
    )
    return given.page(found, lambda one: one.id)


async def set_limit(context: Context, given: NewLimit) -> SetLimit:
    """Set a limit, or change the one that has this pattern and period."""
    result = await limits.set_limit(
        context.catalog,
        context.database,
        given.agent,
        given.rate,
        given.pattern,
        actor=context.actor,
    )
    return SetLimit(**asdict(result.limit), warnings=result.warnings)


async def remove_limits(context: Context, given: ChosenLimits) -> RemovedLimits:
    """Remove the limits that were set on a pattern, of one period or of all."""
    removed = await limits.remove_limits(
        context.database, given.agent, given.pattern, given.period, actor=context.actor
    )
    return RemovedLimits(removed)
