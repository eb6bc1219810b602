"""Reading the messages in a server's text, which is not always the JSON that it should be."""

import json
import re
from contextlib import suppress
from typing import Any

from gateway import jsontext
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import envelope

_MAX_NESTING = 400  # within what Python can walk
# A surrogate pair, half of one, or an escaped backslash.
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|\\)", re.IGNORECASE)


def messages_in(text: bytes) -> list[JsonObject]:
    try:
        value = jsontext.decode(text, _MAX_NESTING)
    except jsontext.NotJson:
        value = _salvage(text) if b'"jsonrpc"' in text else None
    found = value if isinstance(value, list) else [value]
    return [one for one in found if isinstance(one, dict) and one.get("jsonrpc") == "2.0"]


def _salvage(text: bytes) -> Any:
    # A server that shortens a text often cuts a character in two.
    mended = _ESCAPE.sub(lambda m: "\ufffd" if m[1] else m[0], text.decode(errors="replace"))
    with suppress(jsontext.NotJson):
        return jsontext.decode(mended, _MAX_NESTING)
    # NaN, say, cannot be passed on. An empty answer spares its caller the wait for a timeout.
    try:
        message = as_object(json.loads(mended, parse_int=lambda digits: int(digits[:20])))
    except RecursionError:
        message = as_object(envelope.parse_partial(text))
    except ValueError:
        return None
    is_answer = "result" in message or "error" in message
    return {"jsonrpc": "2.0", "id": envelope.id_of(message)} if is_answer else None
