"""The last lines that an upstream's failed child wrote to stderr."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("gateway_upstreams", sa.Column("last_stderr", sa.Text))
