"""A file system that a test can fill: a tmpfs in a user and mount namespace of its own."""

import errno
import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.support.system import run_checked

MIB = 2**20
_UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
_MOUNT = 'mount -t tmpfs -o "size=$1,mode=700" tmpfs "$2" && echo mounted && exec cat'
_QUERY = """
import json, sqlite3, sys
with sqlite3.connect(sys.argv[1], timeout=15) as connection:
    print(json.dumps(connection.execute(sys.argv[2]).fetchall()))
"""


@cache
def can_mount():
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        return False
    mount = [*_UNSHARE, "mount", "-t", "tmpfs", "tmpfs", "/mnt"]
    return subprocess.run(mount, capture_output=True).returncode == 0


class SmallDisk:
    """The data folder of a gateway. Only the processes that `enter` starts see it at its path."""

    def __init__(self, gateway, pid):
        self._database = gateway.data_dir / "gateway.db"
        self.enter = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials"]
        self.folder = Path(f"/proc/{pid}/root{gateway.data_dir}")

    def fill(self):
        """Take all of the free space, as another program might."""
        with (self.folder / "filler").open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(MIB))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self):
        (self.folder / "filler").unlink()

    def resize(self, size):
        remount = "mount", "--options-mode=ignore", "-o", f"remount,size={size}"
        run_checked(*self.enter, *remount, self._database.parent)

    def sql(self, statement):
        """Commit one statement in the gateway's database, and return its rows as lists."""
        command = sys.executable, "-I", "-S", "-c", _QUERY, self._database, statement
        return json.loads(run_checked(*self.enter, *command))


@contextmanager
def small_disk(gateway, size):
    """Put a gateway that has not started on a disk of `size` bytes, and stop it at the end."""
    command = [*_UNSHARE, "sh", "-c", _MOUNT, "sh", str(size), gateway.data_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        disk = SmallDisk(gateway, holder.pid)
        gateway.command = [*disk.enter, *gateway.command]
        try:
            yield disk
        finally:
            gateway.close()
