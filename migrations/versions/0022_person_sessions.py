"""People's console sessions, and the operator who made a held call in an agent's name."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    agent = sa.ForeignKey("gateway_agents.name", ondelete="CASCADE")
    op.create_table(
        "gateway_person_sessions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, agent, nullable=False),
        sa.Column("claims", sa.Text, nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.add_column("gateway_approvals", sa.Column("asked_by_actor", sa.Text))
