"""Indexes of the call log that answer several filters at once."""

from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    filters = ["agent", "category", "tool", "outcome"]
    for column in filters[1:]:
        name, earlier = f"ix_gateway_calls_{column}", filters[: filters.index(column)]
        op.drop_index(name, "gateway_calls")
        op.create_index(name, "gateway_calls", [column, "time", *earlier])
