"""What the modern revision, 2026-07-28, requires of each request and each result.

It has no handshake: a request names its revision and capabilities in `_meta`, and over HTTP
repeats its method and target in headers, which must agree with the body.
"""

import base64
from collections.abc import Mapping

from gateway.jsontext import JsonObject, as_object
from gateway.protocol import revisions
from gateway.protocol.envelope import Request
from gateway.protocol.errors import Reason, Refusal, quoted

NAME_FIELD = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
CACHEABLE = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
    }
)
_ENCODED_START, _ENCODED_END = "=?base64?", "?="


def is_modern(request: Request, meta: JsonObject, header_version: str | None) -> bool:
    """Return whether the modern revision's rules apply to a request."""
    if revisions.META_VERSION in meta:
        version = meta[revisions.META_VERSION]
        return version not in revisions.LEGACY or header_version not in (None, version)
    if request.method == "initialize":
        return False
    return header_version == revisions.MODERN or request.method == "server/discover"


def check_request(request: Request, meta: JsonObject, headers: Mapping[str, str] | None) -> None:
    """Refuse a malformed modern request. `headers` is None unless it came over HTTP."""
    version = meta.get(revisions.META_VERSION)
    if not isinstance(version, str):
        raise _missing_meta(revisions.META_VERSION, "a string")
    if not isinstance(meta.get(revisions.META_CAPABILITIES), dict):
        raise _missing_meta(revisions.META_CAPABILITIES, "an object")
    if headers is not None:
        method = request.method
        if headers.get("mcp-protocol-version") != version or headers.get("mcp-method") != method:
            expect_header(headers, "MCP-Protocol-Version", version)
            expect_header(headers, "Mcp-Method", method)
        if method in NAME_FIELD and isinstance(name := request.params.get(NAME_FIELD[method]), str):
            is_plain = name.isascii() and _ENCODED_START not in name
            if not is_plain or headers.get("mcp-name") != name:
                expect_header(headers, "Mcp-Name", name)
    if version != revisions.MODERN:
        raise unsupported_version(version)


def request_headers(method: str, params: JsonObject) -> dict[str, str]:
    headers = {"MCP-Protocol-Version": revisions.MODERN, "Mcp-Method": method}
    if method in NAME_FIELD and isinstance(name := params.get(NAME_FIELD[method]), str):
        headers["Mcp-Name"] = encode_header_value(name)
    return headers


def headers_if_modern(method: str, params: JsonObject) -> dict[str, str] | None:
    """Return the headers for a message that came without any, or None if it is a legacy one."""
    version = as_object(params.get("_meta")).get(revisions.META_VERSION)
    if not isinstance(version, str) or version in revisions.LEGACY:
        return None
    return request_headers(method, params) | {"MCP-Protocol-Version": version}


def client_meta(params: JsonObject) -> JsonObject:
    """Return the part of a request's `_meta` that describes its client."""
    meta = as_object(params.get("_meta"))
    names = revisions.META_VERSION, revisions.META_CAPABILITIES, revisions.META_CLIENT
    return {name: meta[name] for name in names if name in meta}


def unsupported_version(requested: str) -> Refusal:
    return Refusal(
        Reason.UNSUPPORTED_VERSION,
        f"Unsupported protocol version: {quoted(requested)}",
        data={"supported": list(revisions.SUPPORTED), "requested": quoted(requested)},
    )


def expect_header(headers: Mapping[str, str], name: str, expected: str) -> None:
    sent = headers.get(name.lower())
    if sent is None:
        raise Refusal(Reason.HEADER_MISMATCH, f"Header mismatch: the {name} header is required.")
    may_be_encoded = name.startswith(("Mcp-Name", "Mcp-Param-"))
    if (decode_header_value(sent) if may_be_encoded else sent.strip(" \t")) != expected:
        raise header_differs(name)


def header_differs(name: str) -> Refusal:
    return Refusal(Reason.HEADER_MISMATCH, f"Header mismatch: {name} differs from the body.")


def encode_header_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not _is_encoded(text):
        return text
    return _ENCODED_START + base64.b64encode(text.encode()).decode() + _ENCODED_END


def decode_header_value(value: str) -> str | None:
    """Return the text that a header carries, or None if it is malformed."""
    value = value.strip(" \t")
    if not _is_encoded(value):
        return value if value.isascii() else None
    try:
        encoded = value[len(_ENCODED_START) : -len(_ENCODED_END)]
        return base64.b64decode(encoded, validate=True).decode()
    except ValueError:
        return None


def finish_result(method: str, result: JsonObject, server_info: JsonObject) -> JsonObject:
    """Add the fields that the revision requires, keeping any that are there."""
    meta = {revisions.META_SERVER: server_info}
    if upstream_meta := as_object(result.get("_meta")):
        # An upstream's title and icons stay. The name and version are the gateway's.
        info = as_object(upstream_meta.get(revisions.META_SERVER)) | server_info
        meta = {**upstream_meta, revisions.META_SERVER: info}
    finished: JsonObject = {"resultType": "complete", **result, "_meta": meta}
    if method in CACHEABLE and finished["resultType"] == "complete":
        finished.setdefault("ttlMs", 0)
        # Even on a public category, a key changes what is listed and allowed.
        finished["cacheScope"] = "private"
    return finished


def _is_encoded(value: str) -> bool:
    return value.startswith(_ENCODED_START) and value.endswith(_ENCODED_END)


def _missing_meta(key: str, kind: str) -> Refusal:
    return Refusal(Reason.INVALID_META, f'Invalid params: _meta["{key}"] must be {kind}.')
