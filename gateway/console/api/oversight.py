"""Explaining, reviewing and replaying calls, and the record of changes."""

from typing import Annotated

from msgspec import Meta

from gateway.admin import replay, review
from gateway.admin.explain import Explanation, explain, read_arguments
from gateway.audit import changes
from gateway.audit.changes import Change
from gateway.console.api.operation import (
    Context,
    Duration,
    Given,
    OneById,
    Page,
    PagedByNumber,
    Word,
    ago,
)
from gateway.errors import Conflict


class Question(Given):
    target: Annotated[str, Meta(max_length=400, description="category/tool")]
    agent: Annotated[Word, Meta(description="Left out for a caller with no key.")] | None = None
    args: Annotated[str, Meta(description="The arguments, as a JSON object.")] | None = None


class ReviewWanted(Given):
    agent: Word
    since: Duration | None = None


class ReplayWanted(OneById):
    confirmed: Annotated[bool, Meta(description="Even if the tool changes something.")] = False


async def explain_call(context: Context, given: Question) -> Explanation:
    """Say whether a call would be allowed, and why. Nothing runs."""
    nesting = context.runtime.settings.limits.nesting
    arguments = None if given.args is None else read_arguments(given.args, nesting, "args")
    return await explain(context.catalog, context.database, given.agent, given.target, arguments)


async def review_agent(context: Context, given: ReviewWanted) -> review.Review:
    """Compare an agent's grants with its calls, and propose narrower ones."""
    since = ago(given.since)
    return await review.review_agent(context.catalog, context.database, given.agent, since=since)


async def replay_call(context: Context, given: ReplayWanted) -> replay.Replay:
    """Run a call again as the same agent, under today's grants, and compare the results."""
    try:
        return await replay.replay_call(
            context.runtime, given.id, actor=context.actor, confirmed=given.confirmed
        )
    except replay.NeedsConfirmation as need:
        raise Conflict(f'{need} To go on, send {{"confirmed": true}}.') from None


async def list_changes(context: Context, given: PagedByNumber) -> Page[Change]:
    """List who changed what, newest first."""
    found = await changes.list_changes(
        context.database, agent=given.agent, before=given.last_id, limit=given.with_spare
    )
    return given.page(found, lambda one: one.id)
