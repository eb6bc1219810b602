"""People's sign-ins at the identity provider, behind their OAuth authorizations."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    agent = sa.ForeignKey("gateway_agents.name", ondelete="CASCADE")
    op.create_table(
        "gateway_sign_ins",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, agent, nullable=False, index=True),
        sa.Column("issuer", sa.Text, nullable=False),
        sa.Column("claims", sa.Text, nullable=False),
        sa.Column("sealed_tokens", sa.Text),
        sa.Column("checked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("valid_until", sa.DateTime(timezone=True), nullable=False),
        sa.Column("locked_until", sa.DateTime(timezone=True)),
    )
    op.add_column("gateway_oauth_tokens", sa.Column("sealed_key", sa.Text))
