"""The events category: events with their RSVPs, and proposals with their votes."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "gateway_events",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("location", sa.Text, nullable=False),
        sa.Column("starts_at", INSTANT, nullable=False, index=True),
        sa.Column("ends_at", INSTANT, nullable=False, index=True),
        sa.Column("timezone", sa.Text, nullable=False),
        sa.Column("capacity", sa.Integer),
        sa.Column("attendees", sa.Integer, nullable=False),
        sa.Column("created_by", sa.Text, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
    )
    op.create_table(
        "gateway_event_rsvps",
        sa.Column("event_id", sa.BigInteger, sa.ForeignKey("gateway_events.id"), primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("created_at", INSTANT, nullable=False),
    )
    op.create_table(
        "gateway_proposals",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("created_by", sa.Text),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("voting_ends_at", INSTANT, nullable=False),
        sa.Column("quorum", sa.Integer, nullable=False),
        sa.Column("votes_for", sa.Integer, nullable=False),
        sa.Column("votes_against", sa.Integer, nullable=False),
        sa.Column("votes_abstain", sa.Integer, nullable=False),
        sa.Column("outcome", sa.Text),
        sa.Column("closed_by", sa.Text),
        sa.Column("closed_at", INSTANT),
        sa.Index("ix_gateway_proposals_outcome", "outcome", "voting_ends_at"),
    )
    op.create_table(
        "gateway_proposal_votes",
        sa.Column(
            "proposal_id", sa.BigInteger, sa.ForeignKey("gateway_proposals.id"), primary_key=True
        ),
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("choice", sa.Text, nullable=False),
        sa.Column("cast_at", INSTANT, nullable=False),
    )
