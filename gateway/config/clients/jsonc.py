"""Reading and editing JSON that may have comments and trailing commas."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyjson5

from gateway.errors import OperatorError

_COMMENT_OR_STRING = re.compile(
    r"""//[^\r\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')""", re.DOTALL
)
_JSON_ESCAPE = re.compile(r"""\\(["'\\/bfnrt]|u[0-9A-Fa-f]{4})""")
_TOKEN = re.compile(rf"{_COMMENT_OR_STRING.pattern}|[\[\]{{}}:,]|[^\s\[\]{{}}:,/]+", re.DOTALL)


def parse(text: str, file: Path) -> Any:
    try:
        # Try this first: it accepts the lone surrogates that end up in Claude Code's history.
        return json.loads(text)
    except (ValueError, RecursionError):
        _refuse_lone_backslashes(text, file)
    try:
        return pyjson5.decode(text, maxdepth=200)
    except pyjson5.Json5DecoderException as error:
        if not _COMMENT_OR_STRING.sub("", text).lstrip().startswith("{"):
            raise OperatorError(f"{file}: not valid JSON: it should start with {{.") from None
        # Report only the position: the rest of the error holds the file's values.
        near = re.search(r"near (\d+)", error.message or "")
        place = f" near line {_line_at(text, int(near[1]) - 1)}" if near else ""
        raise OperatorError(
            f"{file}: not valid JSON{place}. Look for a missing comma, quote or bracket."
        ) from None


def _refuse_lone_backslashes(text: str, file: Path) -> None:
    """Refuse unescaped backslashes, which JSON5 would silently drop from a Windows path."""
    for found in _COMMENT_OR_STRING.finditer(text):
        if found[1] and "\n" not in found[1] and "\\" in _JSON_ESCAPE.sub("", found[1]):
            line = _line_at(text, found.start())
            raise OperatorError(f"{file}: not valid JSON at line {line}. Write each \\ as \\\\.")


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, max(position, 0)) + 1


def is_blank(text: str) -> bool:
    return all(map(_is_comment, _TOKEN.finditer(text)))


def with_value(text: str, path: tuple[str, ...], value: Any) -> str:
    """Set one member in a valid text, and keep the rest as written. Its parent must exist.

    Raise `ValueError` if the value that would be replaced holds a comment.
    """
    start = next(token for token in _TOKEN.finditer(text) if not _is_comment(token)).start()
    for key in path[:-1]:
        start = _scan_object(text, start).values[key][0]
    parent = _scan_object(text, start)
    first_indent = re.search(r"^[ \t]+(?=\")", text, re.MULTILINE)
    indent = first_indent[0] if first_indent else "  "
    newline = "\r\n" if "\r\n" in text else "\n"
    margin = newline + indent * len(path)
    written = json.dumps(value, indent=indent).replace("\n", margin)

    if path[-1] in parent.values:
        start, end = parent.values[path[-1]]
        if any(map(_is_comment, _TOKEN.finditer(text, start, end))):
            raise ValueError("a comment would be lost")
        return text[:start] + written + text[end:]

    comma = "" if text[parent.code_end - 1] in "{," else ","
    comments, rest = text[parent.code_end : parent.comments_end], text[parent.comments_end :]
    if rest.lstrip(" \t").startswith("}"):
        rest = margin.removesuffix(indent) + rest.lstrip(" \t")
    member = f"{margin}{json.dumps(path[-1])}: {written}"
    return text[: parent.code_end] + comma + comments + member + rest


@dataclass
class _ObjectPositions:
    code_end: int  # of the last token before the closing brace, comments aside
    comments_end: int  # of any comments after that token
    values: dict[str, tuple[int, int]] = field(default_factory=dict)


def _scan_object(text: str, start: int) -> _ObjectPositions:
    found = _ObjectPositions(start + 1, start + 1)
    depth, key, value_start = 0, None, None
    for token in _TOKEN.finditer(text, start + 1):
        if depth == 0 and token[0] == "}":
            break
        found.comments_end = token.end()
        if _is_comment(token):
            continue
        found.code_end = token.end()
        if depth == 0 and token[0] == ",":
            key = value_start = None
        elif key is None:
            key = pyjson5.decode(token[0]) if token[1] else token[0]
        elif token[0] != ":":
            value_start = value_start or token.start()
            found.values[key] = (value_start, token.end())
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
    return found


def _is_comment(token: re.Match[str]) -> bool:
    return token[0].startswith("/")
