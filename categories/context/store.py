"""Saving and removing documents."""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath

from sqlalchemy import delete, insert, select

from categories.context.splitting import split_passages
from categories.context.tables import documents, passages
from categories.context.words import words_of
from gateway import Transaction, upsert

MAX_SOURCE_LENGTH = 500
_ROWS_PER_INSERT = 1000


@dataclass(frozen=True, slots=True)
class PreparedDocument:
    """A document that is split into passages and ready to save."""

    source: str
    digest: str
    passages: list[dict[str, str | int]]


def prepare(source: str, text: str) -> PreparedDocument:
    """Do the slow part of saving first, so that no lock is held meanwhile."""
    text = re.sub(r"\r\n?", "\n", text)
    rows: list[dict[str, str | int]] = []
    for number, passage in enumerate(split_passages(text), start=1):
        # A document's name often says what its text takes for granted.
        title = PurePosixPath(source).stem if number == 1 else ""
        lot = hashlib.blake2b(f"{number} {source}".encode(), digest_size=7).digest()
        words = " ".join(words_of(f"{title} {passage}"))
        rows.append({"number": number, "lot": int.from_bytes(lot), "words": words, "text": passage})
    return PreparedDocument(source, hashlib.sha256(text.encode()).hexdigest(), rows)


async def stored_digest(db: Transaction, source: str) -> str | None:
    digest: str | None = await db.scalar(select(documents.c.digest).filter_by(source=source))
    return digest


async def save(
    db: Transaction, document: PreparedDocument, *, agent: str | None, replace: bool
) -> bool:
    """Save the document. Return False if its source exists and may not be replaced."""
    values = {
        "digest": document.digest,
        "passages": len(document.passages),
        "added_by": agent,
        "added_at": datetime.now(UTC),
    }
    # This locks the document's row, so two writers cannot mix their passages.
    claim = upsert(db, documents).values(source=document.source, **values)
    if replace:
        claim = claim.on_conflict_do_update(index_elements=["source"], set_=values)
    else:
        claim = claim.on_conflict_do_nothing()
    document_id = await db.scalar(claim.returning(documents.c.id))
    if document_id is None:
        return False
    await db.execute(delete(passages).where(passages.c.document_id == document_id))
    if db.dialect.name == "sqlite":
        await _insert_on_sqlite(db, document_id, document.passages)
    else:
        # With RETURNING, many rows go in one statement.
        add = insert(passages).values(document_id=document_id).returning(passages.c.id)
        await db.execute(add, document.passages)
    return True


async def _insert_on_sqlite(
    db: Transaction, document_id: int, rows: list[dict[str, str | int]]
) -> None:
    """Insert many rows in each statement, because FTS5 writes its index out after each one.

    RETURNING would do that too, but the driver waits for the GIL after each returned row, and it
    holds the write lock meanwhile.
    """
    columns = "number", "lot", "words", "text"
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        some = rows[start : start + _ROWS_PER_INSERT]
        await db.exec_driver_sql(
            f"INSERT INTO {passages} (document_id, {', '.join(columns)}) "
            f"VALUES {', '.join(['(?, ?, ?, ?, ?)'] * len(some))}",
            tuple(value for row in some for value in (document_id, *map(row.get, columns))),
        )


async def remove(db: Transaction, source: str) -> bool:
    removed = await db.execute(delete(documents).where(documents.c.source == source))
    return removed.rowcount > 0
