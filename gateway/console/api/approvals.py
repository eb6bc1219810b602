"""Calls that wait for a person."""

from typing import Annotated

from msgspec import Meta

from gateway.admin import approvals
from gateway.admin.approvals import Approval
from gateway.console.api.operation import Context, Cursor, OneById, Page, Paged, Word


class ApprovalsWanted(Paged):
    agent: Word | None = None
    all: Annotated[bool, Meta(description="The decided and the expired too.")] = False
    cursor: Cursor | None = None


class Rejection(OneById):
    reason: Annotated[str, Meta(description="What to tell the agent.")] | None = None


async def list_approvals(context: Context, given: ApprovalsWanted) -> Page[Approval]:
    """List the pending approvals, newest first."""
    found = await approvals.list_approvals(
        context.database,
        agent=given.agent,
        pending_only=not given.all,
        before=given.cursor,
        limit=given.with_spare,
    )
    return given.page(found, lambda one: one.id)


async def show_approval(context: Context, given: OneById) -> Approval:
    """Show an approval. Its arguments are kept while it is pending."""
    return await approvals.get_approval(context.database, given.id)


async def approve_call(context: Context, given: OneById) -> Approval:
    """Let the call run, once."""
    return await approvals.approve(context.database, given.id, actor=context.actor)


async def reject_call(context: Context, given: Rejection) -> Approval:
    """Refuse the call, or withdraw an approval that has not been used."""
    return await approvals.reject(context.database, given.id, given.reason, actor=context.actor)
