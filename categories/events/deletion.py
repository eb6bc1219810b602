"""What becomes of a deleted agent's events, places, proposals and votes."""

from datetime import UTC, datetime

from sqlalchemy import delete, select, update

from categories.events.tables import events, proposals, rsvps, votes
from gateway import DeletedAgent, Transaction


async def forget_agent(db: Transaction, agent: DeletedAgent) -> None:
    """Free its places at events that are not over. Others rely on the rest, so that stays."""
    is_own = rsvps.c.agent == agent.name
    is_attended = events.c.id.in_(select(rsvps.c.event_id).where(is_own))
    freeing = update(events).where(is_attended, events.c.ends_at > datetime.now(UTC))
    freeing = freeing.values(attendees=events.c.attendees - 1)
    freed = (await db.scalars(freeing.returning(events.c.id))).all()
    await db.execute(delete(rsvps).where(is_own, rsvps.c.event_id.in_(freed)))
    authors = events.c.created_by, proposals.c.created_by, proposals.c.closed_by
    for column in (rsvps.c.agent, votes.c.agent, *authors):
        renaming = update(column.table).where(column == agent.name)
        await db.execute(renaming.values({column: agent.alias}))
