"""Queries on the database's full-text index, which is GIN or FTS5."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import text

from categories.context.tables import POSTGRES_VECTOR, SQLITE_INDEX, passages
from gateway import Transaction

_POSTGRES_MATCHES = text(f"""
    SELECT ARRAY(SELECT id FROM {passages} WHERE {POSTGRES_VECTOR} @@ query::tsquery LIMIT :limit)
    FROM unnest(CAST(:queries AS text[])) WITH ORDINALITY AS request(query, place) ORDER BY place
""")
_SQLITE_MATCHES = text(f"""
    SELECT (SELECT json_group_array(rowid) FROM (
        SELECT rowid FROM {SQLITE_INDEX} WHERE {SQLITE_INDEX} MATCH request.value LIMIT :limit))
    FROM json_each(:queries) AS request ORDER BY request.key
""")
_POSTGRES_WORDS = text(f"SELECT id, words FROM {passages} WHERE id = ANY(:ids)")
_SQLITE_WORDS = text(
    f"SELECT id, words FROM {passages} WHERE id IN (SELECT value FROM json_each(:ids))"
)
# The planner guesses badly at prefixes, and a wrong guess would read every row or compile code.
_PREFER_INDEXES = text(
    "SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"
)


@dataclass(frozen=True, slots=True)
class Term:
    """A word to search for, whole or as a prefix."""

    word: str  # from `words_of`, and so safe between quotes
    is_prefix: bool

    @property
    def needle(self) -> str:
        """The substring that matches this term in words that have a space on both sides."""
        return f" {self.word}" if self.is_prefix else f" {self.word} "


async def use_indexes(db: Transaction) -> None:
    if db.dialect.name == "postgresql":
        await db.execute(_PREFER_INDEXES)


async def matches(db: Transaction, groups: Sequence[Sequence[Term]], limit: int) -> list[list[int]]:
    """For each group, return the ids of up to `limit` passages that have all of its terms."""
    if not groups:
        return []
    if db.dialect.name == "postgresql":
        queries = [" & ".join(f"'{t.word}'{':*' * t.is_prefix}" for t in g) for g in groups]
        return list(await db.scalars(_POSTGRES_MATCHES, {"queries": queries, "limit": limit}))
    queries = [" AND ".join(f'"{t.word}"{"*" * t.is_prefix}' for t in g) for g in groups]
    found = await db.scalars(_SQLITE_MATCHES, {"queries": json.dumps(queries), "limit": limit})
    return [json.loads(ids) for ids in found]


async def words_by_id(db: Transaction, ids: list[int]) -> dict[int, str]:
    if db.dialect.name == "postgresql":
        rows = await db.execute(_POSTGRES_WORDS, {"ids": ids})
    else:
        rows = await db.execute(_SQLITE_WORDS, {"ids": json.dumps(ids)})
    return dict(rows.all())
