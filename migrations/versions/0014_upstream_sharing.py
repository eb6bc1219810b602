"""Whether a stored tool list is common to all callers, and an upstream's evictions."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("gateway_pin_lists", sa.Column("is_common", sa.Boolean))
    op.add_column(
        "gateway_upstreams",
        sa.Column("evictions", sa.BigInteger, nullable=False, server_default="0"),
    )
    op.add_column("gateway_upstreams", sa.Column("last_eviction_at", sa.DateTime(timezone=True)))
