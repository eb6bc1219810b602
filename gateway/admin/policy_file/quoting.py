"""Writing texts and keys as TOML in which no character is invisible to a reviewer."""

import re

from gateway.config.load import KeyPath
from gateway.terminal import visible

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_NOT_PLAIN = re.compile(r'["\\]|[^ -~]')
_ESCAPES = {'"': r"\"", "\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t"}


def quote(text: str) -> str:
    """Return a string on one line. Single quotes are used where they save escapes."""
    escaped = _NOT_PLAIN.sub(_escape, text)
    if escaped != text and "'" not in text and "\n" not in text and visible(text) == text:
        return f"'{text}'"
    return f'"{escaped}"'


def dotted(key: KeyPath) -> str:
    """Return a key such as `agents."run:a".grants[0]`."""
    parts = (
        f"[{part}]"
        if isinstance(part, int)
        else f".{part if _BARE_KEY.fullmatch(part) else quote(part)}"
        for part in key
    )
    return "".join(parts).removeprefix(".")


def _escape(match: re.Match[str]) -> str:
    character, code = match[0], ord(match[0])
    if character in _ESCAPES:
        return _ESCAPES[character]
    if visible(character) == character:
        return character
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"
