"""Types that the gateway injects into a tool's parameters. They are not in its input schema."""

import asyncio
from dataclasses import dataclass
from typing import Any, Protocol

from sqlalchemy import Executable, Result
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.locales import Locale

# Committed when the tool returns, and rolled back when it raises or times out.
Transaction = AsyncConnection


@dataclass(frozen=True, slots=True)
class Caller:
    """The agent, locale and id of the current call."""

    agent: str | None  # None for an anonymous caller
    locale: Locale
    call_id: str
    unique_name: str | None = None  # like `agent`, but never reused for a later agent of that name


@dataclass(frozen=True, slots=True)
class DeletedAgent:
    """An agent that is being deleted, after which another may take its name."""

    name: str
    unique_name: str  # what `Caller.unique_name` was
    alias: str  # such as "ana (deleted)": unique, and a name that no agent can have


class Progress(Protocol):
    """A function that reports a tool's progress."""

    def __call__(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Send a progress notification, if the client asked for them. This never blocks."""


class BlockingTransaction:
    """The `Transaction` of a synchronous tool, which runs on a thread."""

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection
        self._loop = asyncio.get_running_loop()

    def execute(self, statement: Executable, parameters: Any = None) -> Result[Any]:
        work = self._connection.execute(statement, parameters)
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def scalar(self, statement: Executable, parameters: Any = None) -> Any:
        return self.execute(statement, parameters).scalar()
