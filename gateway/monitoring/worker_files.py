"""A folder where the workers of one server leave their snapshots for each other.

A worker holds a numbered place by a file lock, which the system frees if it dies. Its last snapshot
stays, and the next worker to take that place counts on from it. So no total falls, and the files
are no more than the workers. They are not in the database, whose outages they must report.
"""

import hashlib
import itertools
import multiprocessing
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from gateway.config import environment
from gateway.monitoring.snapshot import Snapshot

_ABANDONED_SECONDS = 24 * 3600


class WorkerMetricsFiles:
    """Its methods block."""

    def __init__(self) -> None:
        # A supervisor draws this key at random, and hands it to each worker that it starts.
        server = hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:16]
        self._folder = environment.data_folder() / "metrics" / server
        environment.data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _remove_abandoned(self._folder.parent)
        for number in itertools.count():
            self._file = self._folder / f"{number}.json"
            if lock := _try_lock(self._file):
                self._lock = lock
                break
        self._posted = b""
        self.predecessor = _read(self._file) if self._file.exists() else None

    def post(self, snapshot: Snapshot) -> None:
        os.utime(self._folder)  # shows that the server still runs
        encoded = msgspec.json.encode(snapshot)
        if encoded != self._posted:
            draft = self._file.with_suffix(".draft")
            draft.write_bytes(encoded)
            draft.replace(self._file)
            self._posted = encoded

    def read_all(self) -> list[Snapshot]:
        snapshots = []
        for file in self._folder.glob("*.json"):
            snapshots.append(_read(file))
            if file != self._file and (lock := _try_lock(file)):
                lock.release()
                snapshots[-1].is_running = False
        return snapshots

    def leave(self) -> None:
        self._lock.release()


def _read(file: Path) -> Snapshot:
    return msgspec.json.decode(file.read_bytes(), type=Snapshot)


def _try_lock(file: Path) -> FileLock | None:
    lock = FileLock(file.with_suffix(".lock"), thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def _remove_abandoned(boards: Path) -> None:
    for folder in boards.iterdir():
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(folder)
