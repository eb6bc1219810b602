"""Grants, and what a change of them would have done."""

from dataclasses import asdict, dataclass, field
from typing import Annotated

from msgspec import Meta, Struct

from gateway.admin.dry_run import DryRun, dry_run_add, dry_run_remove
from gateway.admin.grant_warnings import grant_warnings
from gateway.console.api.operation import Context, Given, Page, PagedByNumber, Word
from gateway.core.grant import Effect, Grant
from gateway.core.patterns import parse_pattern
from gateway.policy import store
from gateway.policy.rules import check_rule
from gateway.policy.store import StoredGrant

Rule = Annotated[str, Meta(description="A CEL rule over args, agent and now.")]


class NewGrant(Given):
    agent: Word
    pattern: Word
    effect: Effect = "allow"
    condition: Rule | None = None


class ChosenGrants(Given):
    agent: Word
    pattern: Word
    effect: Effect | None = None
    condition: Rule | None = None


class AddedGrant(Struct):
    agent: str
    pattern: str
    effect: Effect
    condition: str | None
    added: Annotated[bool, Meta(description="False if the agent had it already.")]
    warnings: list[str]


class RemovedGrants(Struct):
    removed: list[StoredGrant]


@dataclass(slots=True)
class DryRunReport(DryRun):
    warnings: list[str] = field(default_factory=list)


async def list_grants(context: Context, given: PagedByNumber) -> Page[StoredGrant]:
    """List grants, oldest first."""
    found = await store.list_grants(
        context.database, given.agent, after=given.last_id, limit=given.with_spare
    )
    return given.page(found, lambda one: one.id)


async def add_grant(context: Context, given: NewGrant) -> AddedGrant:
    """Allow or forbid what a pattern matches, or have a person approve it."""
    grant, warnings = await _checked(context, given)
    added = await store.add_grant(context.database, given.agent, grant, actor=context.actor)
    return AddedGrant(given.agent, given.pattern, given.effect, given.condition, added, warnings)


async def remove_grants(context: Context, given: ChosenGrants) -> RemovedGrants:
    """Remove the grants that have this pattern, or one of them by its effect and rule."""
    removed = await store.remove_grants(
        context.database,
        given.agent,
        given.pattern,
        effect=given.effect,
        condition=given.condition,
        actor=context.actor,
    )
    return RemovedGrants(removed)


async def dry_run_add_grant(context: Context, given: NewGrant) -> DryRunReport:
    """Show the logged calls that this grant would have decided otherwise."""
    grant, warnings = await _checked(context, given)
    report = await dry_run_add(context.catalog, context.database, given.agent, grant)
    return DryRunReport(**asdict(report), warnings=warnings)


async def dry_run_remove_grants(context: Context, given: ChosenGrants) -> DryRunReport:
    """Show the logged calls that would have been decided otherwise without these grants."""
    report = await dry_run_remove(
        context.catalog,
        context.database,
        given.agent,
        given.pattern,
        effect=given.effect,
        condition=given.condition,
    )
    return DryRunReport(**asdict(report))


async def _checked(context: Context, given: NewGrant) -> tuple[Grant, list[str]]:
    grant = Grant(parse_pattern(given.pattern), given.effect, given.condition)
    if given.condition is not None:
        check_rule(given.condition)
    held = [one.as_grant() for one in await store.list_grants(context.database, given.agent)]
    return grant, await grant_warnings(context.catalog, grant, held)
