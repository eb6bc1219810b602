"""The head of an HTTP/1.1 message: its first line and its headers."""

from collections.abc import Sequence

MAX_HEAD_BYTES = 64 * 1024

_WORTH_JOINING = 64 * 1024  # a longer body is not copied to save a write
_FIT_FOR_A_LINE = b"\t" + bytes(range(0x20, 0x7F)) + bytes(range(0x80, 0x100))


def join_lines(lines: Sequence[bytes]) -> bytes:
    """Each with its line end. Raises ValueError if one of them could pass for two."""
    joined = b"\r\n".join(lines)
    if len(joined.translate(None, _FIT_FOR_A_LINE)) != 2 * len(lines) - 2:
        raise ValueError("a header holds a control character")
    return joined + b"\r\n"


def as_writes(head: bytes, body: bytes) -> tuple[bytes, ...]:
    return (head, body) if len(body) > _WORTH_JOINING else (head + body,)
