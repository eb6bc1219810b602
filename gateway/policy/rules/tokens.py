"""CEL's tokens, and the values of its literals."""

import math
import re
from dataclasses import dataclass
from typing import Literal

_TOKEN = re.compile(
    r"""(?P<space> [\t\n\f\r ]+ | //[^\n]* )
    | (?P<string>
        [bB]?[rR] (?: \"\"\".*?\"\"\" | '''.*?''' | "[^"\n\r]*" | '[^'\n\r]*' )
      | [bB]? (?: \"\"\"(?:\\.|[^\\])*?\"\"\" | '''(?:\\.|[^\\])*?'''
                | "(?:\\.|[^"\\\n\r])*" | '(?:\\.|[^'\\\n\r])*' ) )
    | (?P<number> \d*\.\d+(?:[eE][+-]?\d+)? | \d+[eE][+-]?\d+ | (?:0x[0-9a-fA-F]+|\d+)[uU]? )
    | (?P<name> \w+ )
    # Some of these are other languages' operators, kept whole so that an error can name them.
    | (?P<symbol> [=!]==? | [<>]= | && | \|\| | <> | =[<>~] | . )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPE = re.compile(
    r"\\([0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL
)
_ESCAPED = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))


class RuleSyntaxError(ValueError):
    """A rule is not valid CEL."""

    def __init__(self, offset: int, message: str) -> None:
        super().__init__(message)
        self.offset = offset


class Unsigned(int):
    """The value of a `uint` literal."""


@dataclass(frozen=True, slots=True)
class Token:
    """A name, a symbol or a literal, and where it starts in the rule."""

    kind: Literal["string", "number", "name", "symbol", "end"]
    text: str
    start: int


def tokenize(source: str) -> list[Token]:
    found = (match for match in _TOKEN.finditer(source) if match.lastgroup != "space")
    tokens = [Token(match.lastgroup, match[0], match.start()) for match in found]  # type: ignore[arg-type]
    return [*tokens, Token("end", "", len(source))]


def number_value(token: Token, sign: int) -> int | float:
    digits = token.text.rstrip("uU")
    value: int | float
    if digits.isdigit() or digits.startswith("0x"):
        value = sign * int(digits, 10 if digits.isdigit() else 16)
        is_unsigned = digits != token.text
        is_in_range = 0 <= value < 2**64 if is_unsigned else -(2**63) <= value < 2**63
        value = Unsigned(value) if is_unsigned else value
    else:
        value = sign * float(digits)
        is_in_range = math.isfinite(value)
    if not is_in_range:
        raise RuleSyntaxError(token.start, "This number does not fit in 64 bits.")
    return value


def string_value(token: Token) -> str | bytes:
    quoted = token.text.lstrip("bBrR")
    prefix = token.text.removesuffix(quoted).lower()
    width = 3 if quoted[:3] in ('"""', "'''") else 1
    body = quoted[width:-width]
    # Text and escapes alternate.
    parts = [body] if "r" in prefix else _ESCAPE.split(body)
    encoded = b""
    try:
        for at, part in enumerate(parts):
            encoded += _unescape(part, "b" in prefix) if at % 2 else part.encode()
    except (KeyError, ValueError):
        raise RuleSyntaxError(
            token.start,
            "This text has an invalid escape or character. Write \\\\ for a backslash, "
            'or put r before the quotes: r"\\d+"',
        ) from None
    return encoded if "b" in prefix else encoded.decode()


def _unescape(escape: str, is_bytes: bool) -> bytes:
    if len(escape) == 1:
        return _ESCAPED[escape].encode()
    code = int(escape, 8) if escape.isdigit() else int(escape[1:], 16)
    if code > 0x10FFFF:
        raise ValueError("not a code point")
    return bytes([code]) if is_bytes and escape[0] not in "uU" else chr(code).encode()
