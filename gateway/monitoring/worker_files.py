"""The folder through which the workers of one server share their metrics snapshots.

A worker claims a numbered slot with a file lock, which the system releases if the worker dies. Its
last snapshot stays, and the next worker in that slot continues from it. So no counter decreases,
and there are no more files than workers. The database is not used, because the metrics must report
its outages.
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
    """Writes this worker's snapshot file and reads all of them. Its methods block."""

    def __init__(self, group: str) -> None:
        # A supervisor generates this key at random, and passes it to each worker that it starts.
        key = multiprocessing.current_process().authkey
        server = hashlib.sha256(key + os.fsencode(group)).hexdigest()[:16]
        self._folder = environment.data_folder() / "metrics" / server
        environment.data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _remove_abandoned(self._folder.parent)
        for number in itertools.count():
            self._file = self._folder / f"{number}.json"
            if lock := _try_lock(self._file):
                self._lock = lock
                break
        self._published = b""
        self.predecessor = _read(self._file) if self._file.exists() else None

    def publish(self, snapshot: Snapshot) -> None:
        os.utime(self._folder)  # shows that the server still runs
        encoded = msgspec.json.encode(snapshot)
        if encoded != self._published:
            draft = self._file.with_suffix(".draft")
            draft.write_bytes(encoded)
            draft.replace(self._file)
            self._published = encoded

    def read_all(self) -> list[Snapshot]:
        snapshots = []
        for file in self._folder.glob("*.json"):
            snapshots.append(_read(file))
            if file != self._file and (lock := _try_lock(file)):
                lock.release()
                snapshots[-1].is_running = False
        return snapshots

    def close(self) -> None:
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


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.iterdir():
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(folder)
