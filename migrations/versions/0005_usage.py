"""Totals of the call log."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "gateway_usage",
        sa.Column("facet", sa.Text, primary_key=True),
        sa.Column("span", sa.Integer, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("category", sa.Text, primary_key=True),
        sa.Column("tool", sa.Text, primary_key=True),
        sa.Column("outcome", sa.Text, primary_key=True),
        sa.Column("bin", sa.Integer, primary_key=True),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("total_ms", sa.Double, nullable=False),
        sa.Column("slowest_ms", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    mark = op.create_table(
        "gateway_usage_mark",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(mark, [{"id": 1, "seq": 0}])
    op.create_table(
        "gateway_usage_names",
        sa.Column("category", sa.Text, primary_key=True),
        sa.Column("tool", sa.Text, primary_key=True),
    )
