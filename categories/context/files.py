"""Finding text files, and reading them as people save them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gateway.commands import decode_text

SUFFIXES = (".md", ".markdown", ".mdx", ".rst", ".text", ".txt")
_LARGEST_MIB = 16
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19]|\A%PDF-")


class Unreadable(Exception):
    """Its message says why, in words that can follow the file's name."""


def find_files(paths: Iterable[Path]) -> list[Path]:
    """Files as they are named, and the text files under folders. Each comes once."""
    found = (file for path in paths for file in (_under(path) if path.is_dir() else [path]))
    return list(dict.fromkeys(Path(os.path.realpath(file)) for file in found))


def _under(top: Path) -> Iterator[Path]:
    closed: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=closed.append):
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n != "node_modules")
        for name in sorted(names):
            file = Path(folder, name)
            # A link in someone else's folder could lead to any file of the operator's.
            if name.lower().endswith(SUFFIXES) and name[0] != "." and not file.is_symlink():
                yield file
    # Reading these fails too, and so they are reported with the rest.
    yield from (Path(error.filename) for error in closed)


def read_text(file: Path) -> tuple[str, str]:
    """The text, and the name of the encoding that it was in."""
    try:
        if file.exists() and not (file.is_file() or file.is_dir()):
            raise Unreadable("it is not a regular file")
        with file.open("rb") as stream:
            raw = stream.read(_LARGEST_MIB * 2**20 + 1)
    except OSError as error:
        raise Unreadable(error.strerror) from None
    if len(raw) > _LARGEST_MIB * 2**20:
        raise Unreadable(f"it is larger than {_LARGEST_MIB} MiB; split it")
    try:
        text, encoding = decode_text(raw, windows_1252=True)
    except UnicodeError:
        raise Unreadable("it is not text in a known encoding; save it as UTF-8") from None
    if binary := _BINARY.search(text):
        line = text.count("\n", 0, binary.start()) + 1
        raise Unreadable(f"it is not text: line {line} has {binary[0]!a}; save it as UTF-8")
    return text, encoding
