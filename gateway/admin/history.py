"""What one agent has asked for, according to the log."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import case, func, or_, select

from gateway.audit.search import CallFilter
from gateway.core.grant import Grant
from gateway.policy.store import read_grants
from gateway.storage import Database
from gateway.storage.agents import require_agent
from gateway.storage.tables import calls

# No grant would have changed these.
NOT_FOR_GRANTS = (
    "unauthenticated",
    "too_large",
    "bad_request",
    "invalid_arguments",
    "unknown_category",
    "unknown_method",
    "unknown_tool",
)
_OPENED_BY_A_WHOLE_GRANT = ("resources/", "prompts/", "completion/")


@dataclass(frozen=True, slots=True)
class Use:
    category: str
    tool: str | None  # None: its resources and prompts
    calls: int
    refused: int  # of those, as not permitted
    first_time: datetime
    last_time: datetime
    last_id: str


async def read_history(
    database: Database, agent: str, since: datetime | None
) -> tuple[tuple[Grant, ...], list[Use]]:
    """Its grants, and its calls counted for each tool."""
    is_tool = (calls.c.method == "tools/call") & calls.c.tool.is_not(None)
    asked = (
        select(calls.c.category, calls.c.outcome, calls.c.time, calls.c.id)
        .add_columns(case((is_tool, calls.c.tool)).label("tool"))
        .where(*CallFilter(agent=agent, since=since).conditions())
        .where(calls.c.category.is_not(None), calls.c.outcome.not_in(NOT_FOR_GRANTS))
        .where(or_(is_tool, *map(calls.c.method.startswith, _OPENED_BY_A_WHOLE_GRANT)))
        .subquery()
    )
    refused = func.count().filter(asked.c.outcome == "not_permitted")
    span = func.min(asked.c.time), func.max(asked.c.time), func.max(asked.c.id)
    names = asked.c.category, asked.c.tool
    async with database.engine.connect() as connection:
        await require_agent(connection, agent)
        grants = await read_grants(connection, agent)
        rows = await connection.execute(
            select(*names, func.count(), refused, *span).group_by(*names)
        )
    return grants, sorted((Use(*row) for row in rows), key=lambda u: (u.category, u.tool or ""))
