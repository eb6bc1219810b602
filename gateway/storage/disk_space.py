"""Keeping room on SQLite's disk, because SQLite needs room even to delete.

The database stops growing before the disk is full, which leaves room for the write-ahead log
(WAL). In case another program takes that room, a reserve file is kept, and is deleted then.
"""

import asyncio
import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

logger = logging.getLogger("gateway.storage")

_MIB = 2**20
_RESERVE_BYTES = 8 * _MIB
_MIN_DATABASE_BYTES = _MIB  # a smaller database has nothing worth deleting, and gets no reserve
# The database does not grow into this much free space. Priority writers may use half of it.
_HEADROOM_BYTES = 4 * _MIB
_LIMIT_BELOW_BYTES = 256 * _MIB  # with more free space than this, growth is not limited
_CHECK_INTERVAL_SECONDS = 2

# While growth is limited, a deletion does not write the freed pages to the WAL, and that is
# checkpointed early.
_SPACE_SAVING_PRAGMAS = {"secure_delete": "FAST", "wal_autocheckpoint": 250}
_USUAL_PRAGMAS = "gateway_usual_pragmas"  # in the `info` of a connection whose growth is limited


class DiskSpace:
    """The free space beside one SQLite file, and its reserve."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._reserve = Path(f"{database}-reserve")
        self._is_low = False

    def limit_growth(self, connection: Connection, *, priority: bool) -> None:
        """Make the coming transaction fail with SQLITE_FULL rather than fill the disk."""
        if self.release_reserve_if_low() >= _LIMIT_BELOW_BYTES:
            for name, value in connection.info.pop(_USUAL_PRAGMAS, {}).items():
                _pragma(connection, f"{name} = {value}")
            return
        if _USUAL_PRAGMAS not in connection.info:
            names = *_SPACE_SAVING_PRAGMAS, "max_page_count"
            connection.info[_USUAL_PRAGMAS] = {name: _pragma(connection, name) for name in names}
            for name, value in _SPACE_SAVING_PRAGMAS.items():
                _pragma(connection, f"{name} = {value}")
        pages = self.size_limit(priority=priority) // _pragma(connection, "page_size")
        _pragma(connection, f"max_page_count = {max(1, pages)}")

    def size_limit(self, *, priority: bool) -> int:
        """Return the size in bytes to which a writer may grow the database now."""
        headroom = _HEADROOM_BYTES // 2 if priority else _HEADROOM_BYTES
        # A new page is written twice: to the WAL, and then to the file.
        return self._database.stat().st_size + max(0, self._free_bytes() - headroom) // 2

    def is_nearly_full(self) -> bool:
        return self._free_bytes() < _HEADROOM_BYTES + _RESERVE_BYTES

    def release_reserve_if_low(self) -> int:
        """Return the free space in bytes, after deleting the reserve if that is needed."""
        free = self._free_bytes()
        if free >= _HEADROOM_BYTES:
            return free
        if not self._is_low:
            self._is_low = True
            logger.error(
                "The disk of %s is full, with %d KiB free. Writes will fail once any reserve is "
                "used up. Free some space.",
                self._database,
                free // 1024,
            )
        with suppress(OSError):
            self._reserve.unlink()
        return self._free_bytes()

    async def keep_reserve(self) -> None:
        """Create the reserve whenever it is missing and there is ample room. Servers run this."""
        while True:
            if self.release_reserve_if_low() >= _HEADROOM_BYTES + 2 * _RESERVE_BYTES:
                if self._is_low:
                    self._is_low = False
                    logger.warning("The disk of %s has room again", self._database)
                with suppress(OSError):  # another worker was first, or the room has gone
                    if self._needs_reserve():
                        await asyncio.to_thread(self._create_reserve)
            await asyncio.sleep(_CHECK_INTERVAL_SECONDS)

    def _needs_reserve(self) -> bool:
        return not self._reserve.exists() and self._database.stat().st_size >= _MIN_DATABASE_BYTES

    def _create_reserve(self) -> None:
        with self._reserve.open("xb") as reserve:
            reserve.write(os.urandom(_RESERVE_BYTES))  # a file system may compress zeros

    def _free_bytes(self) -> int:
        with suppress(OSError):
            usage = shutil.disk_usage(self._database.parent)
            if usage.total:
                return usage.free
        return _LIMIT_BELOW_BYTES  # some file systems do not report their size


def _pragma(connection: Connection, pragma: str) -> int:
    cursor = connection.connection.cursor()
    try:
        cursor.execute(f"PRAGMA {pragma}")
        return int(cursor.fetchall()[0][0])
    finally:
        cursor.close()
