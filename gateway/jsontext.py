"""JSON encoding and decoding that never rounds a number."""

import math
from decimal import Decimal
from typing import Any

import msgspec

JsonObject = dict[str, Any]

_FLOAT_DIGITS = 15
_MAX_NUMBER_LENGTH = 1000  # arithmetic on it takes quadratic time
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'",[{'))
_BRACE, _BRACKET = b"{["
_CHUNK_BYTES = 64 * 1024


class NotJson(ValueError):
    """The text is not JSON, or cannot be decoded without loss."""


class TooDeep(NotJson):
    """The JSON is nested more deeply than allowed."""


def _exact_number(text: str) -> float | Decimal:
    if len(text) > _MAX_NUMBER_LENGTH:
        raise ValueError("number too long")
    number = float(text)
    if math.isinf(number):
        raise ValueError("number out of range")
    if len(text) <= _FLOAT_DIGITS or not number or repr(number) == text:
        return number
    exact = Decimal(text)
    return number if Decimal(repr(number)) == exact else exact


_decode = msgspec.json.Decoder(float_hook=_exact_number).decode
encode = msgspec.json.Encoder(decimal_format="number").encode
canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode  # for comparing


def encode_text(value: object) -> str:
    return encode(value).decode()


def decode(text: bytes | bytearray | str, nesting: int | None = None) -> Any:
    try:
        value = _decode(text)
    except RecursionError:
        raise TooDeep("nested too deeply") from None
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise NotJson(str(error).removeprefix("JSON is malformed: ")) from None
    if nesting is not None and _may_be_deeper(text, nesting) and _is_deeper(value, nesting):
        raise TooDeep(f"nested more than {nesting} levels deep")
    return value


def may_be_json(text: str) -> bool:
    """Check the syntax without building any values."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except RecursionError:
        pass
    except msgspec.MsgspecError:
        return False
    return True


def count_values(text: bytes, max_values: int) -> int:
    """Count the commas and opening brackets outside strings. It may stop past `max_values`."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(None, _NOT_STRUCTURE)
    count = in_string = 0
    for start in range(0, len(marks), _CHUNK_BYTES):
        pieces = marks[start : start + _CHUNK_BYTES].replace(b'""', b"").split(b'"')
        count += sum(map(len, pieces[in_string::2]))
        in_string = (in_string + len(pieces) - 1) % 2
        if count > max_values:
            break
    return count


def _may_be_deeper(text: bytes | bytearray | str, nesting: int) -> bool:
    """Rule out deep nesting cheaply: each level opens a bracket, so most texts need no walk."""
    return isinstance(text, str) or text.count(_BRACE) + text.count(_BRACKET) > nesting


def _is_deeper(value: Any, nesting: int) -> bool:
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(nesting):
        if not level:
            return False
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


def as_object(value: object) -> JsonObject:
    """Return the value if it is a JSON object, and otherwise an empty object."""
    return value if isinstance(value, dict) else {}


def without(members: JsonObject, *names: str) -> JsonObject:
    """Return a copy of an object without the named members."""
    rest = members.copy()
    for name in names:
        rest.pop(name, None)
    return rest
