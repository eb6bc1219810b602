"""Upstreams' health, the owners of their tasks, and messages between workers."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "gateway_mail",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("address", sa.Text, nullable=False),
        sa.Column("expires_at", INSTANT, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
    )
    op.create_table(
        "gateway_upstreams",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("revision", sa.Text),
        sa.Column("tools_count", sa.Integer),
        sa.Column("last_error", sa.Text),
        sa.Column("last_error_at", INSTANT),
    )
    op.create_table(
        "gateway_tasks",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("category", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("expires_at", INSTANT, nullable=False, index=True),
    )
    columns = ["category", "owner", "id"]
    op.create_index("ix_gateway_tasks_owner", "gateway_tasks", columns, unique=True)
