"""Which logged calls a change of grants would have decided otherwise. It changes nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from gateway.admin.explain import unseen_tool
from gateway.admin.grants import current_grants
from gateway.admin.history import NOT_FOR_GRANTS, Use, read_history
from gateway.admin.warnings import grant_warnings
from gateway.audit.search import CallFilter, all_calls, list_calls, why_arguments_incomplete
from gateway.catalog import Catalog
from gateway.core.backend import Backend
from gateway.core.context import RequestContext
from gateway.core.grant import Effect, Grant
from gateway.core.principal import Principal
from gateway.core.tool import Tool
from gateway.jsontext import JsonObject
from gateway.pipeline.authorization import decide_tool, decide_whole, permit
from gateway.policy.decision import Decision
from gateway.policy.store import choose_grants
from gateway.protocol.errors import Refusal
from gateway.storage import Database

_MAX_IDS = 100


@dataclass(slots=True)
class Difference:
    category: str
    tool: str | None  # None: resources and prompts
    before: Effect
    after: Effect
    calls: int = 0
    last_id: str = ""  # the newest of them
    ids: list[str] = field(default_factory=list)  # of a tool's latest ones, newest first


@dataclass(slots=True)
class DryRunReport:
    agent: str
    judged: int = 0
    differences: list[Difference] = field(default_factory=list)
    # Calls that needed a rule, by what became of their arguments: masked, cut or absent.
    unjudged: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def count(self, use: Use, before: Effect, after: Effect, calls: int, ids: list[str]) -> None:
        self.judged += calls
        if before == after:
            return
        kind = use.category, use.tool, before, after
        same = (d for d in self.differences if (d.category, d.tool, d.before, d.after) == kind)
        if (difference := next(same, None)) is None:
            self.differences.append(difference := Difference(*kind))
        difference.calls += calls
        difference.last_id = ids[0]
        difference.ids = [*ids, *difference.ids][:_MAX_IDS]


async def dry_run_add(
    catalog: Catalog, database: Database, agent: str, grant: Grant, *, since: datetime | None = None
) -> DryRunReport:
    """Preview a grant that came from `parse_grant`.

    No upstream is contacted, since its first list of tools would be pinned, which is a change.
    """
    warnings = await grant_warnings(catalog, grant, await current_grants(database, agent))
    report = await _compare(catalog, database, agent, lambda held: [*held, grant], since)
    return replace(report, warnings=warnings)


async def dry_run_remove(
    catalog: Catalog,
    database: Database,
    agent: str,
    pattern: str,
    *,
    effect: Effect | None = None,
    condition: str | None = None,
    since: datetime | None = None,
) -> DryRunReport:
    def without(held: Sequence[Grant]) -> list[Grant]:
        chosen = choose_grants(agent, held, pattern, effect, condition)
        return [grant for grant in held if grant not in chosen]

    return await _compare(catalog, database, agent, without, since)


async def _compare(
    catalog: Catalog,
    database: Database,
    agent: str,
    change: Callable[[Sequence[Grant]], list[Grant]],
    since: datetime | None,
) -> DryRunReport:
    held, uses = await read_history(database, agent, since)
    changed = tuple(change(held))
    contexts = [
        RequestContext("dry run", None, principal=Principal(agent, grants=g))
        for g in (held, changed)
    ]
    touched = [grant.pattern for grant in set(held) ^ set(changed)]
    report = DryRunReport(agent)
    for use in uses:
        backend = catalog.backends.get(use.category)
        if backend is None or not any(one.matches(use.category, use.tool) for one in touched):
            continue
        ask: Callable[[RequestContext], Decision] = partial(decide_whole, backend=backend)
        tool = None
        if use.tool is not None:
            if (tool := await _find_tool(backend, use.tool)) is None:
                continue
            ask = partial(decide_tool, backend=backend, tool=tool)
        before, after = map(ask, contexts)
        if tool is not None and (before.provisional or after.provisional):
            await _compare_each(report, database, use, contexts, backend, tool)
        else:
            is_wanted = tool is not None and before.effect != after.effect
            ids = await _latest_ids(database, agent, use) if is_wanted else []
            report.count(use, before.effect, after.effect, use.calls, ids or [use.last_id])
    return report


async def _find_tool(backend: Backend, name: str) -> Tool | None:
    known = await backend.known_tools()
    if known is not None and name in known:
        return known[name]
    return unseen_tool(name) if known is None or await backend.refusal_if_held(name) else None


async def _latest_ids(database: Database, agent: str, use: Use) -> list[str]:
    where = CallFilter(agent, use.category, use.tool, since=use.first_time)
    latest = await list_calls(database, where, limit=_MAX_IDS)
    return [call["id"] for call in latest if _is_for_grants(call)]


def _is_for_grants(call: JsonObject) -> bool:
    return call["method"] == "tools/call" and call["outcome"] not in NOT_FOR_GRANTS


async def _compare_each(
    report: DryRunReport,
    database: Database,
    use: Use,
    contexts: list[RequestContext],
    backend: Backend,
    tool: Tool,
) -> None:
    where = CallFilter(report.agent, use.category, use.tool, since=use.first_time)
    async for call in all_calls(database, where):
        if not _is_for_grants(call):
            continue
        if loss := why_arguments_incomplete(call):
            report.unjudged[loss] = report.unjudged.get(loss, 0) + 1
            continue
        before, after = (
            _effect(v, backend, tool, call["arguments"], call["time"]) for v in contexts
        )
        report.count(use, before, after, 1, [call["id"]])


def _effect(
    context: RequestContext, backend: Backend, tool: Tool, arguments: object, now: datetime
) -> Effect:
    try:
        return permit(context, backend, tool, arguments, now)[0].effect
    except Refusal:
        return "deny"
