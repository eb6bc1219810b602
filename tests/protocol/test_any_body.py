"""Whatever a caller sends, the answer is well-formed JSON-RPC and nothing fails inside."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import MODERN, REVISIONS
from tests.support.messages import MODERN_META, final_message
from tests.support.workshop import message

texts = st.sampled_from(["", "\0", "\ud800", "gwk_", "password", "{}", "é" * 300]) | st.text()
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


def mostly(*usual):
    """Usually what a client would send, so that the deeper checks are reached."""
    return st.integers(0, 7).flatmap(lambda n: values if n == 7 else st.one_of(*usual))


def fields(required, optional):
    return mostly(st.fixed_dictionaries(required, optional=optional))


METHODS = ["tools/call"] * 6 + ["tools/list", "initialize", "server/discover", "resources/read"]
points = fields({"x": mostly(st.integers())}, {"y": values})
calls = st.one_of(
    st.fixed_dictionaries({"name": mostly(st.just(name)), "arguments": fields(arguments, {})})
    for name, arguments in {
        "echo": {"text": mostly(texts)},
        "note": {"text": mostly(texts)},
        "mirror": {"value": mostly(st.dictionaries(texts, values, max_size=3))},
        "move": {"point": points, "steps": mostly(st.integers())},
        "count": {"to": st.integers(0, 2)},
    }.items()
)
metas = fields({}, dict.fromkeys([*MODERN_META, "progressToken"], values))
extras = st.fixed_dictionaries(
    {},
    optional={
        "_meta": st.just(MODERN_META) | st.fixed_dictionaries({"progressToken": values}) | metas,
        "protocolVersion": mostly(st.sampled_from(REVISIONS)),
        "clientInfo": fields({"name": texts}, {"version": values}),
        "capabilities": values,
    },
)
messages = fields(
    {
        "jsonrpc": mostly(st.just("2.0")),
        "id": mostly(st.integers(), texts),
        "method": mostly(st.sampled_from(METHODS)),
        "params": mostly(st.builds(dict.__or__, calls, extras)),
    },
    {},
)
headers = st.fixed_dictionaries(
    {"Accept": st.sampled_from(["*/*", "application/json, text/event-stream"])},
    optional={
        "MCP-Protocol-Version": st.sampled_from([*REVISIONS, "soon"]),
        "Accept-Language": st.sampled_from(["pt-BR", "en;q=nan", ";;,q="]),
    },
)


@st.composite
def damaged(draw):
    """A good request with a stretch replaced by any bytes."""
    body = json.dumps(message("mirror", {"value": {"a": [1.5, "b", None]}})).encode()
    start = draw(st.integers(0, len(body)))
    return body[:start] + draw(st.binary(max_size=3)) + body[start + draw(st.integers(0, 9)) :]


def check(response):
    assert response.status_code in (200, 202, 400, 401, 404), response.text
    if response.status_code == 202:
        assert response.content == b""
        return []
    answer = final_message(response)
    answers = answer if isinstance(answer, list) else [answer]
    assert answers
    for one in answers:
        assert one["jsonrpc"] == "2.0"
        assert type(one["id"]) in (int, str, type(None))
        if "result" in one:
            assert set(one) == {"jsonrpc", "id", "result"}
            assert one["result"].get("structuredContent", {}).get("error", {}).get("code") in (
                None,
                "invalid_arguments",
            )
        else:
            assert set(one) == {"jsonrpc", "id", "error"}
            assert (type(one["error"]["code"]), type(one["error"]["message"])) == (int, str)
            assert one["error"]["code"] != -32603
    assert "x-call-logged" not in response.headers
    return answers


@pytest.fixture(scope="module")
def key(workshop):
    return {"X-Agent-Key": workshop.agent("vault").key}


@settings(max_examples=200)
@given(messages | st.lists(messages, max_size=3), headers, st.integers(0, 5))
def test_any_json(workshop, key, payload, headers, key_choice):
    if headers.get("MCP-Protocol-Version") == MODERN:
        headers |= {"Mcp-Method": "tools/call", "Mcp-Name": "echo"}
    headers |= key if key_choice < 5 else {}
    response = workshop.http.post("/mcp/vault", content=json.dumps(payload), headers=headers)
    for answer in check(response):
        if "result" in answer and isinstance(payload, dict):
            assert answer["id"] == payload["id"]


@settings(max_examples=100)
@given(damaged() | st.binary(), st.sampled_from(["workshop", "vault"]))
def test_any_bytes(workshop, body, category):
    check(workshop.http.post(f"/mcp/{category}", content=body))
