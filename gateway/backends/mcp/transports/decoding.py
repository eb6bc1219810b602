"""Decode the JSON-RPC messages that an upstream sends, which are not always valid JSON."""

import codecs
import json
import re
from contextlib import suppress
from typing import Any

from gateway import jsontext
from gateway.backends.mcp.transports.tool_arrays import decode_reusing_tools
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import envelope

_MAX_NESTING = 400  # within Python's recursion limit
# This matches a surrogate pair, a lone surrogate or an escaped backslash.
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|\\)", re.IGNORECASE)


def decode_messages(text: bytes) -> list[JsonObject]:
    text = text.removeprefix(codecs.BOM_UTF8)
    try:
        value = decode_reusing_tools(text, _MAX_NESTING)
    except jsontext.NotJson:
        value = _decode_leniently(text) if b'"jsonrpc"' in text else None
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict) and item.get("jsonrpc") == "2.0"]


def _decode_leniently(text: bytes) -> Any:
    # A server that truncates a string often splits a character.
    repaired = _ESCAPE.sub(lambda m: "\ufffd" if m[1] else m[0], text.decode(errors="replace"))
    with suppress(jsontext.NotJson):
        return jsontext.decode(repaired, _MAX_NESTING)
    # A value such as NaN cannot be relayed. An empty response fails the call without a timeout.
    try:
        message = as_object(json.loads(repaired, parse_int=lambda digits: int(digits[:20])))
    except RecursionError:
        message = as_object(envelope.parse_partial(text))
    except ValueError:
        return None
    is_response = "result" in message or "error" in message
    return {"jsonrpc": "2.0", "id": envelope.id_of(message)} if is_response else None
