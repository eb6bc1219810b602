"""The documents of `context`, their passages, and a full-text index that follows them."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# Every search reads the whole list of pending entries, so it is kept short.
POSTGRES_INDEX = """
    CREATE INDEX gateway_context_gin ON gateway_context_passages
    USING gin (array_to_tsvector(string_to_array(words, ' '))) WITH (gin_pending_list_limit = 256)
"""
SQLITE_INDEX = """
    CREATE VIRTUAL TABLE gateway_context_fts USING fts5(
        words, content=gateway_context_passages, content_rowid=id,
        tokenize=ascii, detail=none, columnsize=0, prefix='1 2 3')
"""
INDEX_NEW = "INSERT INTO gateway_context_fts(rowid, words) VALUES (new.id, new.words);"
FORGET_OLD = """
    INSERT INTO gateway_context_fts(gateway_context_fts, rowid, words)
    VALUES ('delete', old.id, old.words);
"""
SQLITE_TRIGGERS = {"insert": INDEX_NEW, "delete": FORGET_OLD, "update": FORGET_OLD + INDEX_NEW}


def upgrade() -> None:
    op.create_table(
        "gateway_context_documents",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("source", sa.Text, nullable=False, unique=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("passages", sa.Integer, nullable=False),
        sa.Column("added_by", sa.Text),
        sa.Column("added_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "gateway_context_passages",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column(
            "document_id",
            SERIAL,
            sa.ForeignKey("gateway_context_documents.id", ondelete="CASCADE"),
            nullable=False,
        ),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("lot", sa.BigInteger, nullable=False, index=True),
        sa.Column("words", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.UniqueConstraint("document_id", "number"),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute(POSTGRES_INDEX)
        return
    op.execute(SQLITE_INDEX)
    for event, statements in SQLITE_TRIGGERS.items():
        op.execute(
            f"CREATE TRIGGER gateway_context_fts_{event} AFTER {event} "
            f"ON gateway_context_passages BEGIN {statements} END"
        )
