"""Exporting calls or changes as a stream of text: JSON lines, one JSON array, or CSV."""

import csv
import io
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime

from gateway.jsontext import JsonObject
from gateway.terminal import json_line, printable

FORMATS = ("jsonl", "json", "csv")


async def export_records(
    records: AsyncIterator[JsonObject], columns: Sequence[str], output_format: str
) -> AsyncIterator[str]:
    if output_format == "csv":
        yield _csv_line(columns)
        async for record in records:
            yield _csv_line(_csv_cell(name, record) for name in columns)
    elif output_format == "json":
        separator = "\n"
        yield "["
        async for record in records:
            yield separator + json_line(record)
            separator = ",\n"
        yield "\n]\n"
    else:
        async for record in records:
            yield json_line(record) + "\n"


def _csv_line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()


def _csv_cell(name: str, record: JsonObject) -> str:
    value = record[name]
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat()
    if not isinstance(value, str):
        value = json_line(value)
    # A spreadsheet runs a cell that starts like a formula.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
