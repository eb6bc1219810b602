"""What `calls export` and `changes export` share."""

import sys
from collections.abc import AsyncIterator, Sequence

import click

from gateway.audit.export import FORMATS, export_records
from gateway.cli import output
from gateway.jsontext import JsonObject

format_option = click.option(
    "--format", "format_name", type=click.Choice(FORMATS), help="[default: jsonl]"
)


async def print_export(
    records: AsyncIterator[JsonObject], columns: Sequence[str], format_name: str | None
) -> None:
    if output.wants_json() and format_name not in (None, "json"):
        raise click.UsageError(f"--json and --format {format_name} contradict each other.")
    format_name = format_name or ("json" if output.wants_json() else "jsonl")
    async for text in export_records(records, columns, format_name):
        sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
