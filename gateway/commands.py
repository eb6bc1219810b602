"""The public API for adding a command through the entry point group `gateway.commands`.

These names are kept out of `gateway` itself, so that a server never loads the command line.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from gateway.authoring.context import Transaction
from gateway.cli.command import Command, Group, connected
from gateway.cli.output import note, show, warn
from gateway.config.text import decode_text
from gateway.errors import OperatorError

__all__ = [
    "Command",
    "Group",
    "OperatorError",
    "decode_text",
    "note",
    "show",
    "transactions",
    "warn",
]


@asynccontextmanager
async def transactions() -> AsyncIterator[Callable[[], AbstractAsyncContextManager[Transaction]]]:
    """Open the database, and yield a function that begins a transaction on it."""
    async with connected() as database:
        yield database.engine.begin
