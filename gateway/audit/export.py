"""Exporting calls as a stream of text: JSON lines, one JSON array, or CSV."""

import csv
import io
from collections.abc import AsyncIterator, Iterable
from datetime import datetime

from gateway.audit.rows import COLUMNS
from gateway.jsontext import JsonObject
from gateway.terminal import json_line, printable

FORMATS = ("jsonl", "json", "csv")


async def export_calls(calls: AsyncIterator[JsonObject], output_format: str) -> AsyncIterator[str]:
    if output_format == "csv":
        yield _csv_line(COLUMNS)
        async for call in calls:
            yield _csv_line(_csv_cell(name, call) for name in COLUMNS)
    elif output_format == "json":
        separator = "\n"
        yield "["
        async for call in calls:
            yield separator + json_line(call)
            separator = ",\n"
        yield "\n]\n"
    else:
        async for call in calls:
            yield json_line(call) + "\n"


def _csv_line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()


def _csv_cell(name: str, call: JsonObject) -> str:
    value = call[name]
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat()
    if not isinstance(value, str):
        value = json_line(value)
    # A spreadsheet runs a cell that starts like a formula.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
