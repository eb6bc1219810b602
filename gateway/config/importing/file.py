"""Adding tables to the TOML file, which a server may be reading at that moment."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tomlkit
from tomlkit.items import InlineTable

from gateway.errors import OperatorError
from gateway.jsontext import JsonObject
from gateway.terminal import printable


def with_upstream(text: str, name: str, table: JsonObject, disabled_reason: str = "") -> str:
    """Return the TOML text with one more upstream. The existing text stays as written."""
    document = tomlkit.parse(text)
    if isinstance(upstreams := document.get("upstreams"), InlineTable):
        upstreams[name] = _inline(table)
        return document.as_string()
    section = tomlkit.table()
    for key, value in table.items():
        section[key] = _inline(value) if isinstance(value, dict) else value
    if disabled_reason:
        section["enabled"] = tomlkit.item(False).comment(printable(disabled_reason))
    # Append it: inserting a table could separate a comment from what it describes.
    added = tomlkit.dumps({"upstreams": {name: section}})
    if text.strip():
        added = ("\n" if text.endswith("\n") else "\n\n") + added
    return text + (added.replace("\n", "\r\n") if "\r\n" in text else added)


def _inline(values: JsonObject) -> InlineTable:
    table = tomlkit.inline_table()
    for key, value in values.items():
        table[key] = _inline(value) if isinstance(value, dict) else value
    return table


@contextmanager
def lock_for_editing(file: Path) -> Iterator[None]:
    """Lock the file, so that concurrent imports do not lose each other's tables."""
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


def replace_file(file: Path, text: str) -> None:
    """Replace the file atomically with one that only its owner can read."""
    descriptor, name = tempfile.mkstemp(prefix=f".{file.name}.", dir=file.parent)
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(text.encode())
            stream.flush()
            os.fsync(descriptor)
        # Under sudo, a file that became root's would lock the server out.
        if file.exists() and (before := file.stat()).st_uid != temporary.stat().st_uid:
            os.chown(temporary, before.st_uid, before.st_gid)
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)
