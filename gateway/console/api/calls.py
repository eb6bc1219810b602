"""The call log, and runs."""

from datetime import datetime
from typing import Any, Literal, TypedDict, cast

from gateway.audit import export, search
from gateway.backends.runs import search as runs
from gateway.console.api.operation import (
    Context,
    Cursor,
    Download,
    Duration,
    Given,
    OneById,
    Page,
    Paged,
    Word,
    ago,
)

MEDIA_TYPES = {"jsonl": "application/x-ndjson", "json": "application/json", "csv": "text/csv"}

Decision = Literal["acted", "skipped", "failed", "running"]


class CallsWanted(Paged):
    agent: Word | None = None
    category: Word | None = None
    tool: Word | None = None
    outcome: Word | None = None
    parent_id: Word | None = None
    since: Duration | None = None
    cursor: Cursor | None = None


class ExportWanted(Given):
    agent: Word | None = None
    category: Word | None = None
    tool: Word | None = None
    outcome: Word | None = None
    parent_id: Word | None = None
    since: Duration | None = None
    format: Literal["jsonl", "json", "csv"] = "jsonl"


class RunsWanted(Paged):
    agent: Word | None = None
    decision: Decision | None = None
    since: Duration | None = None
    cursor: Cursor | None = None


class CallInBrief(TypedDict):
    id: str
    time: datetime
    agent: str | None
    category: str | None
    tool: str | None
    outcome: str
    duration_ms: float


class LoggedCall(CallInBrief):
    key_id: str | None
    method: str | None
    reason: str | None
    entrance: str
    client: str | None
    revision: str | None
    address: str | None
    parent_id: str | None
    actor: str | None
    count: int
    arguments: Any
    arguments_masked: bool
    arguments_cut: bool
    result: Any
    result_masked: bool
    result_cut: bool


class Run(TypedDict):
    id: str
    time: datetime
    agent: str
    version: str
    caller: str | None
    triggered_by: str | None
    dry_run: bool
    decision: Decision
    reasoning: str | None
    duration_ms: float | None
    payload: Any
    payload_masked: bool
    payload_cut: bool
    result: Any
    result_masked: bool | None
    result_cut: bool | None


class RunWithCalls(Run):
    calls: list[CallInBrief]


async def list_calls(context: Context, given: CallsWanted) -> Page[LoggedCall]:
    """List calls, newest first."""
    found = await search.list_calls(
        context.database, _where(given), limit=given.with_spare, before=given.cursor
    )
    return given.page(cast(list[LoggedCall], found), lambda one: one["id"])


async def export_calls(context: Context, given: ExportWanted) -> Download:
    """Stream all matching calls, oldest first."""
    texts = export.export_calls(search.all_calls(context.database, _where(given)), given.format)
    return Download(f"calls.{given.format}", MEDIA_TYPES[given.format], texts)


async def show_call(context: Context, given: OneById) -> LoggedCall:
    """Show one call with its arguments and result."""
    return cast(LoggedCall, await search.get_call(context.database, given.id))


async def list_runs(context: Context, given: RunsWanted) -> Page[Run]:
    """List runs, newest first."""
    found = await runs.list_runs(
        context.database,
        limit=given.with_spare,
        agent=given.agent,
        decision=given.decision,
        since=ago(given.since),
        before=given.cursor,
    )
    return given.page(cast(list[Run], found), lambda one: one["id"])


async def show_run(context: Context, given: OneById) -> RunWithCalls:
    """Show one run with its payload, its result and its tool calls."""
    return cast(RunWithCalls, await runs.get_run(context.database, given.id))


def _where(given: CallsWanted | ExportWanted) -> search.CallFilter:
    return search.CallFilter(
        given.agent, given.category, given.tool, given.outcome, given.parent_id, ago(given.since)
    )
