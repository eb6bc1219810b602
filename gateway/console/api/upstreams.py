"""Upstreams as they were last seen. Nothing here connects to one, or shows how it is defined."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Annotated, Literal, TypedDict, cast

from msgspec import Meta, Struct

from gateway.admin import upstreams
from gateway.console.api.operation import Context, Cursor, Given, Page, Paged, Word


class UpstreamsWanted(Paged):
    cursor: Cursor | None = None


class DiffWanted(Given):
    upstream: Word
    tool: Word | None = None


class Accepting(Given):
    upstream: Word
    digests: Annotated[list[Word], Meta(min_length=1, description="From the diff's changes.")]


class Upstream(TypedDict):
    name: str
    transport: str
    state: Literal["unused", "up", "down", "disabled"]
    revision: str | None
    tools_count: int | None
    last_error: str | None
    last_error_at: datetime | None


@dataclass(frozen=True, slots=True)
class ToolChange(upstreams.Difference):
    diff: list[str]


class UpstreamDiff(Struct):
    upstream: str
    on_change: str
    changes: list[ToolChange]
    left_out: Annotated[int, Meta(description="Tools that there was no room to store.")]


class AcceptedChange(Struct):
    tool: str
    change: str


class AcceptedChanges(Struct):
    upstream: str
    accepted: list[AcceptedChange]
    unseen: Annotated[list[str], Meta(description="Tools with a change that was not accepted.")]


async def list_upstreams(context: Context, given: UpstreamsWanted) -> Page[Upstream]:
    """List the upstreams by name, each as a worker last found it."""
    rows = await upstreams.list_upstreams(context.runtime.settings, context.database)
    found = cast(list[Upstream], rows)
    later = [one for one in found if one["name"] > (given.cursor or "")]
    return given.page(sorted(later, key=lambda one: one["name"]), lambda one: one["name"])


async def diff_upstream(context: Context, given: DiffWanted) -> UpstreamDiff:
    """Show how an upstream's tools differ from those that were accepted."""
    section = upstreams.require_upstream(context.runtime.settings, given.upstream)
    review = await upstreams.read_differences(context.database, given.upstream, given.tool)
    changes = [ToolChange(**asdict(one), diff=one.lines()) for one in review.differences]
    return UpstreamDiff(given.upstream, section.on_change, changes, review.left_out)


async def accept_upstream(context: Context, given: Accepting) -> AcceptedChanges:
    """Accept exactly the changes that have these digests."""
    upstreams.require_upstream(context.runtime.settings, given.upstream)
    done = await upstreams.accept_differences(
        context.database, given.upstream, actor=context.actor, digests=set(given.digests)
    )
    accepted = [AcceptedChange(one.tool, one.change) for one in done.accepted]
    return AcceptedChanges(given.upstream, accepted, done.unseen)
