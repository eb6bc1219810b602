"""The tools of `context`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field
from sqlalchemy import select, update

from categories.context import store
from categories.context.ranking import rank
from categories.context.snippets import snippet
from categories.context.tables import documents, metadata, passages
from categories.context.words import words_of
from gateway import Caller, Category, DeletedAgent, Reply, ToolError, Transaction

# More threads would finish no sooner, and would take the GIL from every other call.
_preparer = ThreadPoolExecutor(1, "context")

category = Category("context", "Shared memory: search and keep documents.", tables=metadata)

Source = Annotated[str, Field(min_length=1, max_length=store.MAX_SOURCE_LENGTH)]
_MAX_NUMBER = 10**9
_MAX_QUERY_CHARACTERS = 2000
_PAGE_SIZE = 100


class Match(BaseModel):
    source: str
    passage: int
    snippet: str
    score: float


class Matches(BaseModel):
    query: str
    results: list[Match]


class Added(BaseModel):
    source: str
    passages: int


class Document(Added):
    added_by: str | None
    added_at: datetime


class Reading(Document):
    text: str
    next_passage: int | None


class Documents(BaseModel):
    documents: list[Document]
    next_offset: int | None


class Deleted(BaseModel):
    source: str
    deleted: bool


@category.tool(read_only=True)
async def search_context(
    db: Transaction, query: str, top_k: Annotated[int, Field(ge=1, le=100)] = 5
) -> Reply[Matches]:
    """Find the passages of the stored documents that best match some words.

    Case and accents do not matter, and the start of a word is enough.

    Args:
        query: Words or a question, of which the first 40 words count. There are no operators.
        top_k: How many passages to return at most.
    """
    ranking = await rank(db, words_of(query[:_MAX_QUERY_CHARACTERS]), top_k)
    read = select(passages.c.id, passages.c.number, passages.c.text, documents.c.source)
    found = await db.execute(read.join(documents).where(passages.c.id.in_(ranking.scores)))
    rows = {row.id: row for row in found}
    results = [
        Match(
            source=row.source,
            passage=row.number,
            snippet=snippet(row.text, ranking.weights),
            score=float(f"{score:.4g}"),
        )
        for passage, score in ranking.scores.items()
        if (row := rows.get(passage))  # unless it was deleted meanwhile
    ]
    lines = [
        f"{place}. {match.source} (passage {match.passage}): {match.snippet}"
        for place, match in enumerate(results, start=1)
    ]
    return Reply(Matches(query=query, results=results), "\n".join(lines) or "No passage matches.")


@category.tool
async def add_document(
    db: Transaction,
    caller: Caller,
    source: Source,
    text: Annotated[str, Field(max_length=1_000_000)],
    replace: bool = False,
) -> Reply[Added]:
    """Store a document, for every agent that may search.

    Args:
        source: Its name, such as a title, a path or a URL. No two documents share one.
        text: Plain text or Markdown.
        replace: Whether to overwrite a document that already has this source.
    """
    if not text.strip():
        raise ToolError("'text' is blank: send the document's text.", code="invalid_arguments")
    if not source.strip() or source.splitlines() != [source]:
        raise ToolError("'source' must be a name on one line.", code="invalid_arguments")
    document = await asyncio.wrap_future(_preparer.submit(store.prepare, source, text))
    if not await store.save(db, document, agent=caller.agent, replace=replace):
        raise ToolError(f"{source!r} already exists. Choose another source, or set replace.")
    count = len(document.passages)
    return Reply(Added(source=source, passages=count), f"Stored {source}. Passages: {count}.")


@category.tool(read_only=True)
async def read_document(
    db: Transaction,
    source: Source,
    passage: Annotated[int, Field(ge=1, le=_MAX_NUMBER)] = 1,
    count: Annotated[int, Field(ge=1, le=1000)] = 20,
) -> Reply[Reading]:
    """Read a document, or the part of it from one passage on.

    Args:
        source: Its name, as a search or the list gave it.
        passage: The number of the first passage to read.
        count: How many passages to read at most. Each has up to 1,200 characters.
    """
    wanted = passages.c.number.between(passage, passage + count - 1)
    joined = documents.outerjoin(passages, (passages.c.document_id == documents.c.id) & wanted)
    read = select(documents, passages.c.text).select_from(joined).order_by(passages.c.number)
    rows = (await db.execute(read.where(documents.c.source == source))).all()
    if not rows:
        raise _no_such_document(source)
    last = rows[0].passages
    if passage > last:
        raise ToolError(f"{source!r} ends at passage {last}.")
    text = "".join(row.text for row in rows)
    following = passage + count if passage + count <= last else None
    more = f"\n\n[Read on from passage {following} of {last}.]" if following else ""
    return Reply(
        Reading(**rows[0]._asdict() | {"text": text, "next_passage": following}), text + more
    )


@category.tool(read_only=True)
async def list_documents(
    db: Transaction, offset: Annotated[int, Field(ge=0, le=_MAX_NUMBER)] = 0
) -> Reply[Documents]:
    """List the stored documents, oldest first, a hundred at a time.

    Args:
        offset: How many to skip.
    """
    read = select(documents).order_by(documents.c.id).offset(offset)
    rows = (await db.execute(read.limit(_PAGE_SIZE + 1))).all()
    page = [Document(**row._asdict()) for row in rows[:_PAGE_SIZE]]
    following = offset + len(page) if len(rows) > len(page) else None
    lines = [f"- {document.source} (passages: {document.passages})" for document in page]
    if following:
        lines.append(f"There are more, from offset {following}.")
    text = "\n".join(lines) or "No documents."
    return Reply(Documents(documents=page, next_offset=following), text)


@category.tool
async def delete_document(db: Transaction, source: Source) -> Reply[Deleted]:
    """Remove a document and its passages.

    Args:
        source: Its name, as a search or the list gave it.
    """
    if not await store.remove(db, source):
        raise _no_such_document(source)
    return Reply(Deleted(source=source, deleted=True), f"Deleted {source}.")


def _no_such_document(source: str) -> ToolError:
    return ToolError(f"There is no document {source!r}. list_documents gives their sources.")


@category.on_agent_deleted
async def keep_documents(db: Transaction, agent: DeletedAgent) -> None:
    await db.execute(update(documents).filter_by(added_by=agent.name).values(added_by=agent.alias))
