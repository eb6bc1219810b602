"""Sub-keys, the version of their revocations, and their name and parent in the call log."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("gateway_calls", sa.Column("key_name", sa.Text))
    op.add_column("gateway_calls", sa.Column("parent_key_id", sa.Text))
    agent = sa.ForeignKey("gateway_agents.name", ondelete="CASCADE")
    root = sa.ForeignKey("gateway_keys.id", ondelete="CASCADE")
    op.create_table(
        "gateway_sub_keys",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("agent", sa.Text, agent, nullable=False),
        sa.Column("root_id", sa.Text, root, index=True),
        sa.Column("root_identity", sa.Text),
        sa.Column("ancestors", sa.Text, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("patterns", sa.Text, nullable=False),
        sa.Column("condition", sa.Text),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("expires_at", INSTANT, nullable=False, index=True),
        sa.Column("revoked_version", sa.BigInteger, index=True),
    )
    columns = ["agent", "revoked_version", "expires_at"]
    op.create_index("ix_gateway_sub_keys_agent", "gateway_sub_keys", columns)
    op.create_table(
        "gateway_sub_key_version",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("version", sa.BigInteger, nullable=False),
    )
