"""Error bodies for requests that reach no route."""

from gateway.backends.runs.messages import failure
from gateway.jsontext import JsonObject
from gateway.protocol.envelope import RequestId, error_message
from gateway.web import keys, plain

_CODES = {403: "not_permitted", 503: "unavailable"}


def error_body(
    path: str, status: int, message: str, request_id: RequestId | None = None
) -> JsonObject:
    """Return the error in the format that a client of this path expects."""
    code = _CODES.get(status, "bad_request")
    if path == "/run":
        return failure(code, message)
    if f"{path}/".startswith("/keys/"):
        return keys.refusal_body(code, message)
    if path.endswith(("/tools/call", "/tools/list")):
        return plain.refusal_body(code, message)
    return error_message(request_id, {"code": status, "message": message})
