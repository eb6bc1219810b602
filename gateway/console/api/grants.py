"""Grants, and what a change of them would have done."""

from typing import Annotated

from msgspec import Meta, Struct

from gateway.admin import grants
from gateway.admin.dry_run import DryRunReport, dry_run_add, dry_run_remove
from gateway.admin.grants import StoredGrant
from gateway.console.api.operation import Context, Given, Page, PagedByNumber, Word
from gateway.core.grant import Effect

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


async def list_grants(context: Context, given: PagedByNumber) -> Page[StoredGrant]:
    """List grants, oldest first."""
    found = await grants.list_grants(
        context.database, given.agent, after=given.last_id, limit=given.with_spare
    )
    return given.page(found, lambda one: one.id)


async def add_grant(context: Context, given: NewGrant) -> AddedGrant:
    """Allow or forbid what a pattern matches, or have a person approve it."""
    grant = grants.parse_grant(given.pattern, given.effect, given.condition)
    result = await grants.add_grant(
        context.catalog, context.database, given.agent, grant, actor=context.actor
    )
    return AddedGrant(
        given.agent, given.pattern, given.effect, given.condition, result.added, result.warnings
    )


async def remove_grants(context: Context, given: ChosenGrants) -> RemovedGrants:
    """Remove the grants that have this pattern, or one of them by its effect and rule."""
    removed = await grants.remove_grants(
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
    grant = grants.parse_grant(given.pattern, given.effect, given.condition)
    return await dry_run_add(context.catalog, context.database, given.agent, grant)


async def dry_run_remove_grants(context: Context, given: ChosenGrants) -> DryRunReport:
    """Show the logged calls that would have been decided otherwise without these grants."""
    return await dry_run_remove(
        context.catalog,
        context.database,
        given.agent,
        given.pattern,
        effect=given.effect,
        condition=given.condition,
    )
