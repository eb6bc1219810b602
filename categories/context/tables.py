"""The tables. Each database's full-text index follows `passages.words` by itself."""

from sqlalchemy import (
    BigInteger,
    Column,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from gateway import Serial, UtcDateTime

# No parser and no dictionary take part, so the database's locale cannot change a result.
POSTGRES_VECTOR = "array_to_tsvector(string_to_array(words, ' '::text))"
SQLITE_INDEX = "gateway_context_fts"

metadata = MetaData()

documents = Table(
    "gateway_context_documents",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("source", Text, nullable=False, unique=True),
    Column("digest", Text, nullable=False),
    Column("passages", Integer, nullable=False),
    Column("added_by", Text),
    Column("added_at", UtcDateTime, nullable=False),
)

passages = Table(
    "gateway_context_passages",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("document_id", Serial, ForeignKey(documents.c.id, ondelete="CASCADE"), nullable=False),
    Column("number", Integer, nullable=False),
    # A uniform hash, so the rows with the lowest values are an unbiased sample.
    Column("lot", BigInteger, nullable=False, index=True),
    Column("words", Text, nullable=False),
    Column("text", Text, nullable=False),
    UniqueConstraint("document_id", "number"),
    Index("gateway_context_gin", text(POSTGRES_VECTOR), postgresql_using="gin").ddl_if(
        dialect="postgresql"
    ),
)

LOTS = 2**56
