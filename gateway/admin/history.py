"""Summarize an agent's logged calls by tool, for reviews and dry runs."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import case, func, or_, select

from gateway.audit.search import CallFilter
from gateway.audit.time_range import within
from gateway.core.grant import Grant
from gateway.jsontext import JsonObject
from gateway.policy.scopes import SCOPE_OF
from gateway.policy.store import read_grants
from gateway.storage import Database
from gateway.storage.agents import last_deletion, require_agent
from gateway.storage.tables import agents, calls

_OUTCOMES_UNAFFECTED_BY_GRANTS = (
    "unauthenticated",
    "too_large",
    "bad_request",
    "invalid_arguments",
    "unknown_category",
    "unknown_method",
    "unknown_tool",
)
# Only a grant on a whole category allows these methods.
_CATEGORY_METHOD_PREFIXES = ("resources/", "prompts/", "completion/")
_REFUSED_BY_SCOPE = (
    calls.c.parent_key_id.is_not(None)
    & (calls.c.outcome == "not_permitted")
    & func.coalesce(calls.c.reason, "").contains(SCOPE_OF)
)


@dataclass(frozen=True, slots=True)
class Use:
    """An agent's logged calls of one tool."""

    category: str
    tool: str | None  # None for the category's resources and prompts
    calls: int
    refused: int  # how many of the calls had the outcome not_permitted
    first_time: datetime
    last_time: datetime
    last_id: str


async def read_history(
    database: Database, agent: str, since: datetime | None, until: datetime | None = None
) -> tuple[tuple[Grant, ...], list[Use]]:
    """Return the agent's grants, and its calls by tool, without any deleted namesake's."""
    async with database.engine.connect() as connection:
        deleted_at = await last_deletion(connection, agent)
    is_tool = (calls.c.method == "tools/call") & calls.c.tool.is_not(None)
    logged = (
        select(calls.c.category, calls.c.outcome, calls.c.time, calls.c.id, calls.c.count)
        .add_columns(case((is_tool, calls.c.tool)).label("tool"))
        .where(*CallFilter(agent=agent, since=since, until=until).conditions())
        .where(*within(calls.c.time, deleted_at, None))
        .where(
            calls.c.category.is_not(None), calls.c.outcome.not_in(_OUTCOMES_UNAFFECTED_BY_GRANTS)
        )
        .where(~_REFUSED_BY_SCOPE)
        .where(or_(is_tool, *map(calls.c.method.startswith, _CATEGORY_METHOD_PREFIXES)))
        .subquery()
    )
    total = func.sum(logged.c.count)
    refused = func.coalesce(total.filter(logged.c.outcome == "not_permitted"), 0)
    span = func.min(logged.c.time), func.max(logged.c.time), func.max(logged.c.id)
    group = logged.c.category, logged.c.tool
    async with database.engine.connect() as connection:
        await require_agent(connection, agent)
        grants = await read_grants(connection, agent)
        rows = await connection.execute(select(*group, total, refused, *span).group_by(*group))
    return grants, sorted((Use(*row) for row in rows), key=lambda u: (u.category, u.tool or ""))


def depends_on_grants(call: JsonObject) -> bool:
    """Whether a logged call is one of the tool calls that `read_history` counts."""
    if call["parent_key_id"] and call["outcome"] == "not_permitted":
        return call["method"] == "tools/call" and SCOPE_OF not in (call["reason"] or "")
    return call["method"] == "tools/call" and call["outcome"] not in _OUTCOMES_UNAFFECTED_BY_GRANTS


async def logged_agents(database: Database, since: datetime | None) -> list[str]:
    """Return the sorted names of the agents that have calls in the log."""
    query = select(agents.c.name).where(
        select(calls.c.id)
        .where(calls.c.agent == agents.c.name, *CallFilter(since=since).conditions())
        .limit(1)
        .scalar_subquery()
        .is_not(None)
    )
    async with database.engine.connect() as connection:
        return sorted(await connection.scalars(query))
