"""Replacing a settings file that another program may be reading at that moment."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gateway.errors import OperatorError


@contextmanager
def lock_for_editing(file: Path) -> Iterator[None]:
    """Lock the file, so that concurrent commands do not lose each other's changes."""
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if sys.platform == "win32":
            yield
            return
        import fcntl

        # Lock the folder, since the file itself is about to be replaced.
        folder = os.open(file.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)
    except OSError as error:
        raise OperatorError(f"{file}: cannot be written: {error.strerror}.") from None


def replace_file(file: Path, content: bytes) -> None:
    """Replace the file atomically with one that only its owner can read."""
    descriptor, name = tempfile.mkstemp(prefix=f".{file.name}.", dir=file.parent)
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(descriptor)
        # Under sudo, a file that became root's would lock the server out.
        if file.exists() and (before := file.stat()).st_uid != temporary.stat().st_uid:
            os.chown(temporary, before.st_uid, before.st_gid)
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)
