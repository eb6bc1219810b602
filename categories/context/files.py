"""Finding text files, and reading them as people save them."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gateway.commands import decode_text

SUFFIXES = (".md", ".markdown", ".mdx", ".rst", ".text", ".txt")
_MAX_MIB = 16
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19]|\A%PDF-")


class Unreadable(Exception):
    """A file cannot be read as text. The message gives the reason, to follow the file's name."""


def find_files(paths: Iterable[Path]) -> list[Path]:
    """Return the named files and the text files under the named folders, without duplicates."""
    found = (
        file for path in paths for file in (_text_files_under(path) if path.is_dir() else [path])
    )
    return list(dict.fromkeys(Path(os.path.realpath(file)) for file in found))


def _text_files_under(top: Path) -> Iterator[Path]:
    errors: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=errors.append):
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n != "node_modules")
        for name in sorted(names):
            file = Path(folder, name)
            # A link in someone else's folder could lead to any file of the operator's.
            if name.lower().endswith(SUFFIXES) and name[0] != "." and not file.is_symlink():
                yield file
    # Reading these fails too, and so they are reported with the rest.
    yield from (Path(error.filename) for error in errors)


def read_text(file: Path) -> tuple[str, str]:
    """Return the file's text and the name of its encoding."""
    try:
        if file.exists() and not (file.is_file() or file.is_dir()):
            raise Unreadable("it is not a regular file")
        with file.open("rb") as stream:
            raw = stream.read(_MAX_MIB * 2**20 + 1)
    except OSError as error:
        raise Unreadable(error.strerror) from None
    if len(raw) > _MAX_MIB * 2**20:
        raise Unreadable(f"it is larger than {_MAX_MIB} MiB; split it")
    try:
        text, encoding = _decode(raw)
    except UnicodeError:
        raise Unreadable("it is not text in a known encoding; save it as UTF-8") from None
    if binary := _BINARY.search(text):
        line = text.count("\n", 0, binary.start()) + 1
        raise Unreadable(f"it is not text: line {line} has {binary[0]!a}; save it as UTF-8")
    return text, encoding


def _decode(raw: bytes) -> tuple[str, str]:
    """Documents may also be Windows-1252. That is a guess, so the command reports it."""
    try:
        return decode_text(raw)
    except UnicodeDecodeError as error:
        if error.encoding != "utf-8" or raw.startswith(codecs.BOM_UTF8):
            raise  # a damaged Unicode file
        return raw.decode("windows-1252"), "windows-1252"
