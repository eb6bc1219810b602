"""The head of an HTTP/1.1 message: its first line and its headers."""

from collections.abc import Sequence

MAX_HEAD_BYTES = 64 * 1024

_MAX_JOINED_BODY_BYTES = 64 * 1024  # a longer body is not copied to save a write
_ALLOWED_IN_A_LINE = b"\t" + bytes(range(0x20, 0x7F)) + bytes(range(0x80, 0x100))


def join_lines(lines: Sequence[bytes]) -> bytes:
    """Join lines, each with its CRLF. Raise ValueError if one has a control character."""
    joined = b"\r\n".join(lines)
    if len(joined.translate(None, _ALLOWED_IN_A_LINE)) != 2 * len(lines) - 2:
        raise ValueError("a header holds a control character")
    return joined + b"\r\n"


def as_writes(head: bytes, body: bytes) -> tuple[bytes, ...]:
    """Return the pieces to write: one if the body is small, and two otherwise."""
    return (head, body) if len(body) > _MAX_JOINED_BODY_BYTES else (head + body,)
