"""OAuth clients' authorizations, with their codes and tokens."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("gateway_sub_keys", sa.Column("root_token_digest", sa.Text))
    op.create_table(
        "gateway_oauth_authorizations",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, _owned_by("gateway_agents.name"), nullable=False, index=True),
        sa.Column("key_id", sa.Text, _owned_by("gateway_keys.id")),
        sa.Column("sign_in_id", sa.Text),
        sa.Column("client_id", sa.Text, nullable=False),
        sa.Column("client_name", sa.Text, nullable=False),
        sa.Column("client_secret_digest", sa.Text),
        sa.Column("redirect_uri", sa.Text, nullable=False),
        sa.Column("code_challenge", sa.Text, nullable=False),
        sa.Column("category", sa.Text),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("refreshed_at", sa.DateTime(timezone=True)),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False, index=True),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
    )
    authorization = _owned_by("gateway_oauth_authorizations.id")
    op.create_table(
        "gateway_oauth_tokens",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("prefix", sa.Text, nullable=False),
        sa.Column("authorization_id", sa.Text, authorization, nullable=False, index=True),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False, index=True),
        sa.Column("used_at", sa.DateTime(timezone=True)),
    )


def _owned_by(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")
