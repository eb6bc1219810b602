"""The rule function `under(path, folder)`. It compares text, so it cannot see symbolic links."""

import posixpath
import re

# Characters that some servers treat as a separator, a terminator or an escape, or that they trim.
_AMBIGUOUS = re.compile(r"""[\\\x00-\x1f]|%(2e|2f|5c|25|00)|[\s\ufeff"']\Z""", re.IGNORECASE)
_MAX_LENGTH = 4096


def is_plain_absolute(path: str) -> bool:
    return path.startswith("/") and not _AMBIGUOUS.search(path)


def under(path: object, folder: object) -> bool:
    """Whether the path is the folder or lies in it, once `.`, `..` and `//` are resolved."""
    if not (isinstance(path, str) and isinstance(folder, str) and is_plain_absolute(folder)):
        raise TypeError("under takes a path and an absolute folder")
    if max(len(path), len(folder)) > _MAX_LENGTH:
        raise ValueError("longer than any system's paths, and slow to resolve")
    return is_plain_absolute(path) and _resolved(path).startswith(_resolved(folder))


def _resolved(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/")).rstrip("/") + "/"
