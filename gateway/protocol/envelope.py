"""JSON-RPC 2.0 messages: parsing them and building them."""

from contextlib import suppress
from typing import Any

import pydantic_core
from msgspec import Struct

from gateway import jsontext
from gateway.jsontext import JsonObject
from gateway.protocol import field_names
from gateway.protocol.errors import Reason, Refusal

RequestId = str | int

_UTF8_BOM = b"\xef\xbb\xbf"
PARTIAL_PARSE_BYTES = 64 * 1024  # how much of a refused body is parsed


class Request(Struct):
    """A request, or a notification when it has no id."""

    id: RequestId | None
    method: str
    params: JsonObject


class Response(Struct):
    """A client's response to a server request."""

    id: RequestId
    message: JsonObject


def parse_body(body: bytes, nesting: int) -> Any:
    try:
        return jsontext.decode(body.removeprefix(_UTF8_BOM), nesting)
    except jsontext.TooDeep:
        raise _too_deep(nesting) from None
    except jsontext.NotJson as error:
        raise Refusal(Reason.NOT_JSON, f"The body is not valid JSON: {error}.") from None


def count_values(body: bytes, max_values: int, nesting: int) -> int:
    """Refuse too many values before parsing, since a tiny value takes twenty times its bytes."""
    count = jsontext.count_values(body, max_values)
    if count <= max_values:
        return count
    with suppress(jsontext.NotJson):
        try:
            jsontext.decode(body[:PARTIAL_PARSE_BYTES])
        except jsontext.TooDeep:
            raise _too_deep(nesting) from None
    raise Refusal(
        Reason.TOO_LARGE, f"The JSON holds more than {max_values} values (limits.values)."
    )


def parse_partial(start: bytes) -> Any:
    """Parse as much as possible of a body's start, so that its refusal can carry its id."""
    start = start.removeprefix(_UTF8_BOM)
    # The second attempt is too short to exceed the parser's nesting limit.
    for length in (len(start), 190):
        try:
            return pydantic_core.from_json(start[:length], allow_partial=True, allow_inf_nan=False)
        except ValueError:
            continue
    return None


def parse_refused(start: bytes, nesting: int) -> tuple[Any, bool]:
    """Parse the start of a refused body. Return the payload, and whether part of it is missing."""
    try:
        return parse_body(start, nesting), False
    except Refusal:
        return parse_partial(start), True


def id_of(message: object) -> RequestId | None:
    found = message.get("id") if isinstance(message, dict) else None
    return found if type(found) is int or type(found) is str else None


def read_message(message: object) -> Request | Response:
    if not isinstance(message, dict):
        raise _invalid("a message must be a JSON object")
    field_names.check_message(message)
    if message.get("jsonrpc") != "2.0":
        raise _invalid('"jsonrpc" must be "2.0"')
    request_id = id_of(message)
    if request_id is None and "id" in message:
        raise _invalid('"id" must be a string or an integer')
    method = message.get("method")
    if not isinstance(method, str):
        is_response = "method" not in message and ("result" in message or "error" in message)
        if is_response and request_id is not None:
            return Response(request_id, message)
        raise _invalid('"method" must be a string')
    params = message.get("params")
    if not isinstance(params, dict):
        if params not in (None, []) and request_id is not None:
            raise Refusal(Reason.INVALID_PARAMS, 'Invalid params: "params" must be an object.')
        params = {}
    if request_id is not None:  # a notification's params are never forwarded
        field_names.check_params(method, params)
    return Request(request_id, method, params)


def result_message(request_id: RequestId | None, result: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def error_message(request_id: RequestId | None, error: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "error": error}


def request_message(request_id: RequestId, method: str, params: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def notification_message(method: str, params: JsonObject | None = None) -> JsonObject:
    message: JsonObject = {"jsonrpc": "2.0", "method": method}
    return message if params is None else message | {"params": params}


def _too_deep(nesting: int) -> Refusal:
    message = f"The JSON is nested more than {nesting} levels deep (limits.nesting)."
    return Refusal(Reason.INVALID_REQUEST, message)


def _invalid(problem: str) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST, f"Invalid request: {problem}.")
