"""Opening SQLite so that several processes can share it."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL, event
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

SCHEMES = ("sqlite", "sqlite+aiosqlite")

_BUSY_TIMEOUT_SECONDS = 15


class Sqlite:
    """A SQLite file, and how to connect to it."""

    def __init__(self, url: str) -> None:
        self.path = Path(url.partition(":///")[2]).absolute()
        self.label = f"sqlite:///{self.path}"

    def prepare(self) -> None:
        """Create the file, for its owner only, in write-ahead mode."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch(mode=0o600)
        # Changing the mode ignores the busy timeout when two processes start together.
        deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
        while True:
            try:
                with closing(
                    sqlite3.connect(self.path, timeout=_BUSY_TIMEOUT_SECONDS)
                ) as connection:
                    connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def create_engine(self, connections: int) -> AsyncEngine:
        # A transaction takes the write lock at its first write. Reads before that see the latest
        # commit, as they do on PostgreSQL, and can never fail to upgrade.
        engine = create_async_engine(
            URL.create("sqlite+aiosqlite", database=str(self.path)),
            connect_args={"timeout": _BUSY_TIMEOUT_SECONDS, "isolation_level": "IMMEDIATE"},
            pool_size=connections,
            max_overflow=0,
            hide_parameters=True,
        )
        event.listen(engine.sync_engine, "connect", _configure)
        return engine


def _configure(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    cursor.execute("PRAGMA foreign_keys = ON")
    cursor.execute("PRAGMA synchronous = FULL")
    cursor.close()
