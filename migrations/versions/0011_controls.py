"""Limits, approvals, and the continuations that have been used."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

INSTANT = sa.DateTime(timezone=True)
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "gateway_limits",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("agent", sa.Text, sa.ForeignKey("gateway_agents.name"), nullable=False),
        sa.Column("pattern", sa.Text, nullable=False),
        sa.Column("period", sa.Text, nullable=False),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("window_start", sa.BigInteger, nullable=False),
        sa.Column("taken", sa.BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    columns = ["agent", "pattern", "period"]
    op.create_index("ix_gateway_limits_agent", "gateway_limits", columns, unique=True)
    op.create_table(
        "gateway_approvals",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("agent", sa.Text, sa.ForeignKey("gateway_agents.name"), nullable=False),
        sa.Column("category", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("arguments", sa.Text),
        sa.Column("digest", sa.Text, nullable=False, index=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("expires_at", INSTANT, nullable=False, index=True),
        sa.Column("decided_at", INSTANT),
        sa.Column("decided_by", sa.Text),
        sa.Column("reason", sa.Text),
        sa.Column("asked_by_call", sa.Text, nullable=False),
        sa.Column("used_by_call", sa.Text),
    )
    op.create_index("ix_gateway_approvals_status", "gateway_approvals", ["status", "agent"])
    op.create_table(
        "gateway_continuations",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("used_at", INSTANT, nullable=False, index=True),
    )
