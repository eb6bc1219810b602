"""Build requests for each protocol revision."""

import base64
import json

MODERN = "2026-07-28"
REVISIONS = (MODERN, "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientInfo": {"name": "tests", "version": "1"},
    "io.modelcontextprotocol/clientCapabilities": {},
}
NAMING_PARAMETER = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


def build_request(method, params=None, *, key=None, revision=None, id=1):
    """Return the body and the headers. With `id=None` it is a notification."""
    headers = {"Accept": "application/json, text/event-stream"}
    if key is not None:
        headers["X-Agent-Key"] = key
    if revision is not None:
        headers["MCP-Protocol-Version"] = revision
    if revision == MODERN:
        params = dict(params or {})
        params["_meta"] = MODERN_META | params.get("_meta", {})
        headers["Mcp-Method"] = method
        name = params.get(NAMING_PARAMETER.get(method))
        if isinstance(name, str):
            headers["Mcp-Name"] = header_value(name)
    body = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    return {field: value for field, value in body.items() if value is not None}, headers


def header_value(text):
    if text.isascii() and text.isprintable() and text == text.strip() and text[:2] != "=?":
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def final_message(response):
    """Return the JSON-RPC response, whether it came as JSON or as the last event of a stream."""
    if not response.headers.get("content-type", "").startswith("text/event-stream"):
        return response.json()
    data = [line for line in response.content.splitlines() if line.startswith(b"data:")]
    return json.loads(data[-1].removeprefix(b"data:"))
