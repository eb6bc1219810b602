"""gateway context"""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import click

from categories.context import store
from categories.context.files import SUFFIXES, Unreadable, find_files, read_text
from gateway import Transaction
from gateway.commands import Group, OperatorError, note, show, transactions


@dataclass(frozen=True, slots=True)
class Outcome:
    """The result of adding one file."""

    source: str
    status: str
    passages: int = 0
    encoding: str | None = None
    reason: str | None = None

    def __str__(self) -> str:
        guess = ", read as Windows-1252" if self.encoding == "windows-1252" else ""
        return f"{self.status} {self.source} ({self.reason or f'passages: {self.passages}'}{guess})"


@click.group(cls=Group)
def context() -> None:
    """Fill the shared memory that agents search."""


@context.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
async def add(paths: tuple[Path, ...]) -> None:
    """Store text and Markdown files, and those in folders. A file seen before is replaced."""
    files = _files_at(paths)
    outcomes = []
    async with transactions() as begin:
        for number, file in enumerate(files, start=1):
            # A transaction per file survives an interruption, and blocks a server only briefly.
            async with begin() as db:
                outcomes.append(await _add_file(db, file))
            note(f"[{number}/{len(files)}] {outcomes[-1]}")
    tally = Counter(outcome.status for outcome in outcomes)
    show(outcomes, f"Files: {', '.join(f'{count} {status}' for status, count in tally.items())}.")
    if failed := [outcome for outcome in outcomes if outcome.status == "failed"]:
        others = f" So did {len(failed) - 1} more." if len(failed) > 1 else ""
        raise OperatorError(f"{failed[0].source} failed: {failed[0].reason}.{others}")


def _files_at(paths: tuple[Path, ...]) -> list[Path]:
    for path in paths:
        if not path.exists():
            raise OperatorError(f"There is no file or folder {path}. Nothing was added.")
    if files := find_files(paths):
        return files
    raise OperatorError(f"No file there ends in {', '.join(SUFFIXES)}. Name any other by itself.")


async def _add_file(db: Transaction, file: Path) -> Outcome:
    source = os.fsencode(file).decode(errors="backslashreplace")
    try:
        if len(source) > store.MAX_SOURCE_LENGTH:
            raise Unreadable(f"its path is longer than {store.MAX_SOURCE_LENGTH} characters")
        text, encoding = read_text(file)
    except Unreadable as error:
        return Outcome(source, "failed", reason=str(error))
    if not text.strip():
        status = "removed" if await store.remove(db, source) else "skipped"
        return Outcome(source, status, reason="it is empty")
    document = store.prepare(source, text)
    before = await store.stored_digest(db, source)
    if before == document.digest:
        return Outcome(source, "unchanged", len(document.passages), encoding)
    await store.save(db, document, agent=None, replace=True)
    return Outcome(source, "replaced" if before else "added", len(document.passages), encoding)
