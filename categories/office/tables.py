"""The calendars. A change here needs a migration."""

from sqlalchemy import JSON, BigInteger, Column, Index, MetaData, Table, Text

from gateway import UtcDateTime

metadata = MetaData()

# `owner` is an agent's name, or "" for the calendar that anonymous callers share.
calendars = Table(
    "gateway_office_calendars",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("last_number", BigInteger, nullable=False),
)

events = Table(
    "gateway_office_events",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("title", Text, nullable=False),
    Column("typed_date", Text, nullable=False),
    Column("starts_at", UtcDateTime, nullable=False),
    Column("ends_at", UtcDateTime, nullable=False),
    Column("attendees", JSON, nullable=False),
    Column("description", Text, nullable=False),
    Index("ix_gateway_office_events_starts_at", "owner", "starts_at"),
)
