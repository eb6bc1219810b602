"""The category's tables. A change here needs a migration."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Row,
    Table,
    Text,
    select,
    update,
)

from gateway import Serial, ToolError, Transaction, UtcDateTime

metadata = MetaData()

events = Table(
    "gateway_events",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("title", Text, nullable=False),
    Column("description", Text, nullable=False),
    Column("location", Text, nullable=False),
    Column("starts_at", UtcDateTime, nullable=False, index=True),
    Column("ends_at", UtcDateTime, nullable=False, index=True),
    Column("timezone", Text, nullable=False),
    Column("capacity", Integer),
    Column("attendees", Integer, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    info={"noun": "event"},
)

rsvps = Table(
    "gateway_event_rsvps",
    metadata,
    Column("event_id", BigInteger, ForeignKey(events.c.id), primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("created_at", UtcDateTime, nullable=False),
)

# The period and the quorum are copied in, so that a change of settings affects no open vote.
proposals = Table(
    "gateway_proposals",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("title", Text, nullable=False),
    Column("description", Text, nullable=False),
    Column("created_by", Text),
    Column("created_at", UtcDateTime, nullable=False),
    Column("voting_ends_at", UtcDateTime, nullable=False),
    Column("quorum", Integer, nullable=False),
    Column("votes_for", Integer, nullable=False),
    Column("votes_against", Integer, nullable=False),
    Column("votes_abstain", Integer, nullable=False),
    Column("outcome", Text),
    Column("closed_by", Text),
    Column("closed_at", UtcDateTime),
    Index("ix_gateway_proposals_outcome", "outcome", "voting_ends_at"),
    info={"noun": "proposal"},
)

votes = Table(
    "gateway_proposal_votes",
    metadata,
    Column("proposal_id", BigInteger, ForeignKey(proposals.c.id), primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("choice", Text, nullable=False),
    Column("cast_at", UtcDateTime, nullable=False),
)


async def find(db: Transaction, table: Table, row_id: int) -> Row[Any]:
    row = (await db.execute(select(table).where(table.c.id == row_id))).first()
    if row is None:
        noun = table.info["noun"]
        raise ToolError(f"There is no {noun} {row_id}. Use list_{noun}s to find one.")
    return row


async def lock(db: Transaction, table: Table, row_id: int) -> Row[Any]:
    """Lock the row until this call's transaction ends, and return it."""
    # SQLite has no FOR UPDATE, but a write that changes nothing locks on both databases.
    await db.execute(update(table).where(table.c.id == row_id).values(title=table.c.title))
    return await find(db, table, row_id)


async def update_row(db: Transaction, table: Table, row_id: int, **values: object) -> Row[Any]:
    changed = update(table).where(table.c.id == row_id).values(values).returning(table)
    return (await db.execute(changed)).one()
