"""Agents, keys, grants, their history, and the call log."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    version = op.create_table(
        "gateway_access_version",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("version", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(version, [{"id": 1, "version": 1}])
    op.create_table(
        "gateway_secrets",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    _create_access_tables()
    _create_call_log()


def _create_access_tables() -> None:
    op.create_table(
        "gateway_agents",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("disabled_at", INSTANT),
    )
    op.create_table(
        "gateway_keys",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column(
            "agent", sa.Text, sa.ForeignKey("gateway_agents.name"), nullable=False, index=True
        ),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("expires_at", INSTANT),
        sa.Column("revoked_at", INSTANT),
    )
    op.create_table(
        "gateway_grants",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column(
            "agent", sa.Text, sa.ForeignKey("gateway_agents.name"), nullable=False, index=True
        ),
        sa.Column("pattern", sa.Text, nullable=False),
        sa.Column("effect", sa.Text, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "gateway_changes",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("time", INSTANT, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("agent", sa.Text),
        sa.Column("detail", sa.Text, nullable=False),
    )


def _create_call_log() -> None:
    op.create_table(
        "gateway_calls",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("time", INSTANT, nullable=False, index=True),
        sa.Column("agent", sa.Text),
        sa.Column("key_id", sa.Text),
        sa.Column("category", sa.Text),
        sa.Column("method", sa.Text),
        sa.Column("tool", sa.Text),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("duration_ms", sa.Double, nullable=False),
        sa.Column("entrance", sa.Text, nullable=False),
        sa.Column("client", sa.Text),
        sa.Column("revision", sa.Text),
        sa.Column("address", sa.Text),
        sa.Column("parent_id", sa.Text),
        sa.Column("actor", sa.Text),
        sa.Column("count", sa.Integer, nullable=False),
        sa.Column("arguments", sa.Text),
        sa.Column("arguments_masked", sa.Boolean, nullable=False),
        sa.Column("arguments_cut", sa.Boolean, nullable=False),
        sa.Column("result", sa.Text),
        sa.Column("result_masked", sa.Boolean, nullable=False),
        sa.Column("result_cut", sa.Boolean, nullable=False),
        sqlite_autoincrement=True,
    )
    for column in ("agent", "category", "tool", "outcome"):
        op.create_index(f"ix_gateway_calls_{column}", "gateway_calls", [column, "time"])
    has_parent = sa.text("parent_id IS NOT NULL")
    op.create_index(
        "ix_gateway_calls_parent_id",
        "gateway_calls",
        ["parent_id"],
        postgresql_where=has_parent,
        sqlite_where=has_parent,
    )
