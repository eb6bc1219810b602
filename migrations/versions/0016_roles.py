"""Roles with their members, grants and limits; a call's role; an agent's description and owner."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

INSTANT = sa.DateTime(timezone=True)
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _reference(table: str) -> sa.ForeignKey:
    return sa.ForeignKey(f"{table}.name", ondelete="CASCADE")


def upgrade() -> None:
    op.add_column("gateway_agents", sa.Column("description", sa.Text))
    op.add_column("gateway_agents", sa.Column("owner", sa.Text))
    op.add_column("gateway_calls", sa.Column("role", sa.Text))
    op.create_table(
        "gateway_roles",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("created_at", INSTANT, nullable=False),
    )
    op.create_table(
        "gateway_role_members",
        sa.Column("agent", sa.Text, _reference("gateway_agents"), primary_key=True),
        sa.Column("role", sa.Text, _reference("gateway_roles"), primary_key=True, index=True),
    )
    op.create_table(
        "gateway_role_grants",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("role", sa.Text, _reference("gateway_roles"), nullable=False, index=True),
        sa.Column("pattern", sa.Text, nullable=False),
        sa.Column("effect", sa.Text, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("condition", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "gateway_role_limits",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("role", sa.Text, _reference("gateway_roles"), nullable=False),
        sa.Column("pattern", sa.Text, nullable=False),
        sa.Column("period", sa.Text, nullable=False),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sqlite_autoincrement=True,
    )
    columns = ["role", "pattern", "period"]
    op.create_index("ix_gateway_role_limits_role", "gateway_role_limits", columns, unique=True)
    op.create_table(
        "gateway_role_limit_counts",
        sa.Column("agent", sa.Text, _reference("gateway_agents"), primary_key=True),
        sa.Column("limit_id", sa.BigInteger, primary_key=True, index=True),
        sa.Column("window_start", sa.BigInteger, nullable=False),
        sa.Column("taken", sa.BigInteger, nullable=False),
    )
