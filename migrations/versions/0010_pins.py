"""The definitions of upstreams' tools, and the list that each kind of caller last got."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "gateway_pin_baselines",
        sa.Column("upstream", sa.Text, primary_key=True),
        sa.Column("time", INSTANT, nullable=False),
        sa.Column("review_began_at", INSTANT),
    )
    op.create_table(
        "gateway_pins",
        sa.Column("upstream", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("first_seen_at", INSTANT, nullable=False),
        sa.Column("accepted_at", INSTANT),
        sa.Column("shown_to", sa.Text),
        sa.Column("definition", sa.Text, nullable=False),
    )
    op.create_table(
        "gateway_pin_lists",
        sa.Column("upstream", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text),
        sa.Column("revision", sa.Text, nullable=False),
        sa.Column("time", INSTANT, nullable=False),
        sa.Column("left_out", sa.Integer, nullable=False),
        sa.Column("digests", sa.Text, nullable=False),
    )
