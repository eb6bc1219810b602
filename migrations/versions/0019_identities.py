"""The people and workloads that identity providers vouch for, each with its agent."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    agent = sa.ForeignKey("gateway_agents.name", ondelete="CASCADE")
    op.create_table(
        "gateway_identities",
        sa.Column("agent", sa.Text, agent, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("issuer", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("provider", sa.Text, nullable=False),
        sa.Column("claims", sa.Text, nullable=False),
        sa.Column("roles", sa.Text, nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
    )
