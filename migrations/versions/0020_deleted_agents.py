"""The names of deleted agents."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table(
        "gateway_deleted_agents",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("deletions", sa.Integer, nullable=False),
        sa.Column("deleted_at", sa.DateTime(timezone=True), nullable=False),
    )
