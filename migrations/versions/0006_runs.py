"""Runs of runnable agents."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "gateway_runs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False, index=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("caller", sa.Text),
        sa.Column("triggered_by", sa.Text),
        sa.Column("dry_run", sa.Boolean, nullable=False),
        sa.Column("deadline", sa.DateTime(timezone=True), nullable=False),
        sa.Column("decision", sa.Text),
        sa.Column("reasoning", sa.Text),
        sa.Column("duration_ms", sa.Double),
        sa.Column("payload", sa.Text),
        sa.Column("payload_masked", sa.Boolean, nullable=False),
        sa.Column("payload_cut", sa.Boolean, nullable=False),
        sa.Column("result", sa.Text),
        sa.Column("result_masked", sa.Boolean),
        sa.Column("result_cut", sa.Boolean),
        sa.Column("key_digest", sa.Text, index=True, unique=True),
        sa.Column("request_digest", sa.Text),
        sa.Column("sealed_answer", sa.Text),
        sa.Index("ix_gateway_runs_agent", "agent", "time"),
        sa.Index("ix_gateway_runs_caller", "caller", "time"),
    )
