"""What would become of a call, and why. It asks the pipeline's checks, and starts nothing."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from gateway import jsontext
from gateway.auth.authenticators import AuthenticatorChain, default_authenticators
from gateway.auth.identity_cache import IdentityCache
from gateway.backends.mcp.tool import UpstreamTool
from gateway.backends.runs.backend import RUN
from gateway.catalog import Catalog
from gateway.clock import utc_now
from gateway.core.backend import Backend
from gateway.core.context import RequestContext
from gateway.core.grant import Effect, Grant
from gateway.core.patterns import parse_pattern
from gateway.core.tool import Tool
from gateway.errors import OperatorError
from gateway.jsontext import JsonObject
from gateway.limits.store import exhausted_limit, list_limits
from gateway.pipeline.admission import Admission
from gateway.pipeline.authorization import permit, permit_tool, unknown_tool
from gateway.policy.rules import RuleEvaluationError, RuleInput, evaluate_rule
from gateway.protocol.errors import Reason, Refusal
from gateway.storage import Database
from gateway.storage.agents import RUNNABLE_PREFIX, require_agent
from gateway.storage.lease import Lease


@dataclass(slots=True)
class MatchingGrant:
    grant: str
    holds: bool | None = None  # its rule, where it has one that could be evaluated
    problem: str | None = None


@dataclass(slots=True)
class Explanation:
    agent: str | None
    category: str
    tool: str
    decision: Effect | Literal["depends"] = "deny"  # "depends" on arguments that were not given
    reason: str = ""
    outcome: str | None = None  # of a refusal, as the log would name it
    message: str | None = None  # and what the caller would be told
    listed: bool = False  # in the caller's tools/list
    args: JsonObject | None = None  # as rules see them
    grants: list[MatchingGrant] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


async def explain(
    catalog: Catalog,
    database: Database,
    agent: str | None,
    target: str,
    arguments: JsonObject | None = None,
) -> Explanation:
    """`agent` is None for a caller with no key. With no `arguments`, only grants are judged."""
    category, _, name = target.partition("/")
    if not category or not name:
        raise OperatorError(f"{target[:200]!r} does not name a tool. Write category/tool.")
    if agent is not None:
        async with database.engine.connect() as connection:
            await require_agent(connection, agent)
    found = Explanation(agent, category, name)
    context = RequestContext(RUN if category == RUN else "explain", category, acting_as=agent)
    identities = IdentityCache(database, Lease(database))
    try:
        await AuthenticatorChain(identities, default_authenticators(identities)).authenticate(
            context
        )
        found.grants = [MatchingGrant(str(grant)) for grant in _matching(found, context)]
        backend = Admission(catalog).backend_for(context, category)
        tool = await _find_tool(found, context, backend)
        _judge(found, context, backend, tool, arguments)
        await _check_limits(found, catalog, database, tool)
        if category == RUN:
            await _check_runnable(identities, name)
    except Refusal as refusal:
        found.decision, found.outcome = "deny", refusal.reason.outcome
        found.reason, found.message = refusal.detail or refusal.message, refusal.message
    finally:
        await identities.lease.close()
    return found


def read_arguments(text: str, nesting: int, typed_in: str) -> JsonObject:
    try:
        arguments = jsontext.decode(text, nesting)
    except jsontext.NotJson as problem:
        raise OperatorError(f"{typed_in} is not JSON: {problem}.") from None
    if not isinstance(arguments, dict):
        raise OperatorError(f'{typed_in} must be a JSON object, such as {{"path": "/srv/a"}}.')
    return arguments


def unseen_tool(name: str) -> Tool:
    """Stands for an upstream's tool whose definition is not at hand. It takes any arguments."""
    return UpstreamTool({"name": name})


async def _find_tool(found: Explanation, context: RequestContext, backend: Backend) -> Tool:
    known = await backend.known_tools()
    if known is None:
        found.notes.append(
            f"The tools of {backend.name} have not been seen yet, so the name and the arguments "
            "are taken as given, with no defaults."
        )
        return unseen_tool(found.tool)
    if found.tool not in known:
        raise await backend.refusal_if_held(found.tool) or await unknown_tool(
            context, backend, found.tool
        )
    return known[found.tool]


def _judge(
    found: Explanation,
    context: RequestContext,
    backend: Backend,
    tool: Tool,
    arguments: JsonObject | None,
) -> None:
    decision = permit_tool(context, backend, tool)
    found.listed = True
    if arguments is not None:
        if backend.name == RUN:
            arguments = {"context": {"agent_name": tool.name, "payload": arguments}}
        now = utc_now()
        found.args = tool.rule_arguments(tool.check(arguments, context))
        found.grants = [_tried(grant, found, now) for grant in _matching(found, context)]
        decision, _ = permit(context, backend, tool, arguments, now)
    if decision.provisional:
        found.decision, found.reason = "depends", "rules apply, and no arguments were given"
    else:
        found.decision, found.reason = decision.effect, decision.reason


async def _check_limits(
    found: Explanation, catalog: Catalog, database: Database, tool: Tool
) -> None:
    """It only reads: nothing is charged."""
    if found.agent is None:
        limits = catalog.settings.limits
        allowances = [f"{limits.anonymous_requests_per_second} requests a second"]
        allowances += [f"{limits.anonymous_writes_per_minute} writes a minute"] * tool.writes
        found.limits += [f"{one} for each address, counted by each worker" for one in allowances]
        return
    found.limits += [
        f"{limit}: {limit.used} used or reserved, until {limit.resets_at:%Y-%m-%d %H:%M:%S} UTC"
        for limit in await list_limits(database, found.agent)
        if parse_pattern(limit.pattern).matches(found.category, found.tool)
    ]
    if spent := await exhausted_limit(database, found.agent, found.category, found.tool):
        raise Refusal(Reason.RATE_LIMITED, f"Over the agent's limit of {spent}.")


async def _check_runnable(identities: IdentityCache, name: str) -> None:
    own = await identities.by_name(RUNNABLE_PREFIX + name)
    if own is not None and own.rejection:
        raise Refusal(Reason.TOOL_FORBIDDEN, f"The agent {own.agent} is disabled.")


def _matching(found: Explanation, context: RequestContext) -> list[Grant]:
    grants = context.principal.grants
    return [grant for grant in grants if grant.pattern.matches(found.category, found.tool)]


def _tried(grant: Grant, found: Explanation, now: datetime) -> MatchingGrant:
    if grant.condition is None:
        return MatchingGrant(str(grant))
    rule_input = RuleInput(found.args or {}, found.agent, now)
    try:
        return MatchingGrant(str(grant), evaluate_rule(grant.condition, rule_input))
    except RuleEvaluationError as problem:
        return MatchingGrant(str(grant), problem=str(problem))
