"""The table of errors, and the limits on a request."""

import gzip
import json

import pytest

from tests.support import MODERN, REVISIONS
from tests.support.workshop import echo, error_code, message, post_call, refusal

URL = "/mcp/workshop"
PING = {"jsonrpc": "2.0", "id": 7, "method": "ping"}


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"{}}", b"\xff\xfe", b"NaN", b'{"a": 1e999}', b'"\\ud800"', b"9" * 5000],
    ids=lambda body: repr(body[:12]),
)
def test_what_is_not_json_is_a_parse_error(workshop, body):
    response = workshop.http.post(URL, content=body)
    assert refusal(response) == (400, -32700)
    assert response.json()["id"] is None


def test_a_compressed_body_is_named_as_the_cause(workshop):
    body = gzip.compress(json.dumps(PING).encode())
    response = workshop.http.post(URL, content=body, headers={"Content-Encoding": "gzip"})
    assert refusal(response) == (400, -32700)
    assert "compressed" in response.text


@pytest.mark.parametrize(
    ("body", "answered_id"),
    [
        ({"id": 7, "method": "ping"}, 7),
        (PING | {"jsonrpc": 2.0}, 7),
        (PING | {"method": 5}, 7),
        ({"jsonrpc": "2.0", "id": 7}, 7),
        *((PING | {"id": bad}, None) for bad in (None, True, 1.5, [], {})),
        ([], None),
        ("ping", None),
    ],
    ids=str,
)
def test_what_is_not_json_rpc_is_an_invalid_request(workshop, body, answered_id):
    response = workshop.http.post(URL, json=body)
    assert refusal(response) == (400, -32600)
    assert response.json()["id"] == answered_id


@pytest.mark.parametrize("sent", [0, -1, 2**70 + 1, "", "7", "é\0"], ids=repr)
def test_an_id_comes_back_exactly_in_results_and_refusals(workshop, sent):
    for url in (URL, "/mcp/vault", "/mcp/nowhere"):
        assert workshop.http.post(url, json=PING | {"id": sent}).json()["id"] == sent


@pytest.mark.parametrize("revision", REVISIONS)
def test_unknown_methods_and_tools(workshop, revision):
    for method in ("tools/teleport", "resources/list"):
        response = workshop.rpc("workshop", method, revision=revision)
        assert refusal(response) == (404 if revision == MODERN else 200, -32601)
    response = post_call(workshop, "workshop", "ecko", revision=revision)
    assert refusal(response) == (200, -32602)
    assert "Did you mean 'echo'?" in response.text


def test_only_a_tool_that_the_caller_may_use_is_suggested(workshop):
    key = workshop.agent("workshop").key
    assert "'greet'" in post_call(workshop, "workshop", "greed", key=key).text
    assert "greet" not in post_call(workshop, "workshop", "greed").text


def test_only_a_listed_category_is_suggested(workshop):
    response = echo(workshop, "valut")
    assert refusal(response) == (404, 404)
    assert "Did you mean 'vault'?" in response.text
    assert "cellar" not in echo(workshop, "celar").text


@pytest.mark.parametrize("revision", [*REVISIONS, None])
def test_bad_arguments_are_an_error_or_a_result_by_revision(workshop, revision):
    response = post_call(workshop, "workshop", "echo", {"text": 5}, revision=revision)
    assert "'text' got an integer that does not fit: send a string" in response.text
    if revision in (MODERN, "2025-11-25"):
        assert error_code(response.json()["result"]) == "invalid_arguments"
    else:
        assert refusal(response) == (200, -32602)


@pytest.mark.parametrize(
    "params", [None, {"name": 5}, {"name": "echo", "arguments": ["hi"]}, ["echo"], "echo"], ids=str
)
def test_malformed_params(workshop, params):
    assert refusal(workshop.rpc("workshop", "tools/call", params)) == (200, -32602)


def test_refusals_of_access(workshop):
    assert refusal(echo(workshop, "vault")) == (401, -32001)
    assert echo(workshop, "vault").headers["www-authenticate"] == "Bearer"
    key = workshop.agent("vault/move").key
    assert refusal(echo(workshop, "vault", key=key)) == (200, -32001)
    assert refusal(post_call(workshop, "workshop", "greet")) == (200, -32001)
    response = echo(workshop, "cellar", key=key, id="mine")
    assert response.status_code == 403
    assert response.json() == {
        "jsonrpc": "2.0",
        "id": "mine",
        "error": {"code": -32001, "message": "Agent not permitted for MCP category: cellar"},
    }


def test_ten_megabytes_round_trip(workshop):
    text = "é" * 5_000_000
    body = json.dumps(message("echo", {"text": text}), ensure_ascii=False).encode()
    assert workshop.http.post(URL, content=body).json()["result"]["content"][0]["text"] == text


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_is_refused_with_its_id(workshop, chunked):
    body = json.dumps(message("echo", {"text": "x" * 2**24}, id=9)).encode()
    response = workshop.http.post(URL, content=iter([body]) if chunked else body)
    assert refusal(response) == (413, 413)
    assert response.json()["id"] == 9
    assert "limits.body_bytes" in response.text


def test_a_refused_body_is_searched_for_its_id_only_at_the_start(workshop):
    body = {"params": {"padding": "x" * 70_000}} | PING
    assert workshop.http.post("/mcp/vault", json=body).json()["id"] is None


def nested(levels):
    """A call of `mirror` that is this deep in all."""
    inner = levels - 4
    template = json.dumps(message("mirror", {"value": {"deep": "@"}}, id=3))
    return template.replace('"@"', "[" * inner + "]" * inner)


def test_nesting_up_to_the_limit_is_served(workshop):
    result = workshop.http.post(URL, content=nested(128)).json()["result"]
    assert result["content"][0]["text"] == '{"deep":' + "[" * 124 + "]" * 124 + "}"


@pytest.mark.parametrize("levels", [129, 300, 100_000])
def test_deeper_nesting_is_refused_with_its_id(workshop, levels):
    response = workshop.http.post(URL, content=nested(levels))
    assert refusal(response) == (400, -32600)
    assert response.json()["id"] == 3
    assert "limits.nesting" in response.text


def test_large_integers_are_not_rounded(workshop):
    value = {"wei": 10**30 + 1}
    result = workshop.call("workshop", "mirror", {"value": value})
    assert result["structuredContent"]["result"] == value
