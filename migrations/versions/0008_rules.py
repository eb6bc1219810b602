"""A grant's argument rule."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("gateway_grants", sa.Column("condition", sa.Text))
