"""Decoding a large tool list only once, since an upstream sends the same one again and again."""

import hashlib
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from gateway import jsontext
from gateway.jsontext import as_object

_MIN_BYTES = 16 * 1024

_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _ToolArray(list[Any]):
    """A list to which there can be a weak reference."""


# By the digest of their text. Each lasts as long as some `ToolCache` keeps it.
_decoded: WeakValueDictionary[bytes, _ToolArray] = WeakValueDictionary()


def decode_reusing_tools(text: bytes, nesting: int) -> Any:
    """Decode as `jsontext.decode` does. A result's `tools` may be shared, so never change it."""
    if len(text) < _MIN_BYTES or b'"inputSchema"' not in text[:_MIN_BYTES]:
        return jsontext.decode(text, nesting)
    try:
        message = _decode_members(text)
        result = _decode_members(message["result"])
        digest = hashlib.sha256(result.pop("tools")).digest()
    except (msgspec.MsgspecError, KeyError, RecursionError, UnicodeError):
        return jsontext.decode(text, nesting)
    if (tools := _decoded.get(digest)) is not None:
        value = jsontext.decode(jsontext.encode({**message, "result": result}), nesting)
        value["result"]["tools"] = tools
        return value
    value = jsontext.decode(text, nesting)
    if isinstance(listed := as_object(value["result"]).get("tools"), list):
        value["result"]["tools"] = _decoded[digest] = _ToolArray(listed)
    return value
