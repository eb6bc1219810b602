"""Handshakes and sessions in the legacy revisions, and the per-request checks of 2026-07-28."""

import base64

import pytest

from gateway import __version__
from tests.support import MODERN, REVISIONS
from tests.support.messages import MODERN_META
from tests.support.workshop import echo, error_code, message, post_call, refusal, row_of

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
SERVER = {"name": "gateway-workshop", "version": __version__}


def encoded(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def session_of(gateway, category="workshop", key=None, **params):
    response = gateway.rpc(category, "initialize", params, key=key)
    return {"Mcp-Session-Id": response.headers["mcp-session-id"]}


@pytest.mark.parametrize(
    ("params", "answered"),
    [
        *(({"protocolVersion": revision}, revision) for revision in REVISIONS[1:]),
        ({"protocolVersion": "2031-01-01"}, "2025-11-25"),
        ({"protocolVersion": MODERN}, "2025-11-25"),
        ({"protocolVersion": ["2025-03-26"]}, "2025-11-25"),
        ({}, "2024-11-05"),
    ],
    ids=str,
)
def test_initialize_negotiates_a_revision(workshop, params, answered):
    result = workshop.rpc("workshop", "initialize", params).json()["result"]
    assert result["protocolVersion"] == answered
    assert result["serverInfo"] == SERVER
    assert "tools" in result["capabilities"]


@pytest.mark.parametrize("revision", [*REVISIONS, None])
def test_tools_work_without_a_handshake(workshop, revision):
    listed = workshop.rpc("workshop", "tools/list", revision=revision).json()["result"]
    assert [tool["name"] for tool in listed["tools"]][:3] == ["echo", "mirror", "move"]
    response = echo(workshop, revision=revision)
    result = response.json()["result"]
    assert result["structuredContent"] == {"ok": True, "tool": "echo", "result": "hi"}
    assert result.get("resultType") == ("complete" if revision == MODERN else None)
    assert row_of(workshop, response)["revision"] == (revision or "2025-03-26")


def test_an_unknown_version_header_gets_the_supported_versions(workshop):
    response = echo(workshop, revision="2019-01-01")
    assert refusal(response) == (400, -32022)
    assert response.json()["error"]["data"] == {
        "supported": list(REVISIONS),
        "requested": "2019-01-01",
    }


def test_a_session_carries_the_revision_and_the_client(workshop):
    client = {"name": "studio", "version": "4"}
    key = workshop.agent().key
    session = session_of(workshop, key=key, protocolVersion="2025-11-25", clientInfo=client)
    response = post_call(workshop, "workshop", "echo", key=key, headers=session)
    assert error_code(response.json()["result"]) == "invalid_arguments"
    row = row_of(workshop, response)
    assert (row["client"], row["revision"]) == ("studio 4", "2025-11-25")


def test_a_session_id_stays_short_whatever_the_client_declares(workshop):
    noise = base64.b64encode(bytes(range(256)) * 400).decode()
    session = session_of(workshop, capabilities={"x": noise}, clientInfo={"name": noise})
    assert len(session["Mcp-Session-Id"]) < 1000
    assert "result" in echo(workshop, headers=session).json()


def test_a_session_is_not_a_credential_and_is_bound_to_its_agent_and_category(workshop):
    owner, other = workshop.agent("*").key, workshop.agent("*").key
    session = session_of(workshop, "vault", owner)
    assert "result" in echo(workshop, "vault", key=owner, headers=session).json()
    assert refusal(echo(workshop, "vault", headers=session)) == (401, -32001)
    assert refusal(echo(workshop, "vault", key=other, headers=session)) == (404, 404)
    assert refusal(echo(workshop, "cellar", key=owner, headers=session)) == (404, 404)


@pytest.mark.parametrize("session_id", ["stale", "a.b.c", "é".encode()])
def test_an_unknown_session_can_only_start_again(workshop, session_id):
    session = {"Mcp-Session-Id": session_id}
    assert refusal(echo(workshop, headers=session)) == (404, 404)
    assert "result" in workshop.rpc("workshop", "initialize", {}, headers=session).json()
    assert "result" in echo(workshop, headers=session, revision=MODERN).json()


def test_discover_and_lists_carry_cache_hints(workshop):
    for method in ("tools/list", "server/discover"):
        response = workshop.rpc("workshop", method, revision=MODERN)
        result = response.json()["result"]
        assert (result["resultType"], result["cacheScope"]) == ("complete", "private")
        assert result["ttlMs"] >= 0
        assert result["_meta"]["io.modelcontextprotocol/serverInfo"] == SERVER
        assert "mcp-session-id" not in response.headers
    assert result["supportedVersions"] == list(REVISIONS)
    assert "tools" in result["capabilities"]


@pytest.mark.parametrize("method", ["initialize", "ping", "logging/setLevel"])
def test_methods_that_the_modern_revision_dropped(workshop, method):
    assert refusal(workshop.rpc("workshop", method, revision=MODERN)) == (404, -32601)


@pytest.mark.parametrize(
    "headers",
    [
        {"MCP-Protocol-Version": None},
        {"MCP-Protocol-Version": "2025-11-25"},
        {"MCP-Protocol-Version": encoded(MODERN)},
        {"Mcp-Method": None},
        {"Mcp-Method": "tools/list"},
        {"Mcp-Method": "Tools/Call"},
        {"Mcp-Method": encoded("tools/call")},
        {"Mcp-Name": None},
        {"Mcp-Name": "mirror"},
        {"Mcp-Name": encoded("mirror")},
        {"Mcp-Name": "=?base64?***?="},
    ],
    ids=str,
)
def test_headers_must_agree_with_the_body(workshop, headers):
    response = echo(workshop, revision=MODERN, headers=headers)
    assert refusal(response) == (400, -32020)
    assert next(iter(headers)) in response.text
    assert response.json()["id"] == 1


def test_a_name_may_come_encoded(workshop):
    response = echo(workshop, revision=MODERN, headers={"Mcp-Name": encoded("echo")})
    assert response.json()["result"]["structuredContent"]["ok"]


@pytest.mark.parametrize(
    ("meta", "header", "code"),
    [
        (None, MODERN, -32602),
        ({CAPABILITIES: {}}, MODERN, -32602),
        ({VERSION: MODERN}, MODERN, -32602),
        ({VERSION: MODERN, CAPABILITIES: []}, MODERN, -32602),
        ({VERSION: 5, CAPABILITIES: {}}, MODERN, -32602),
        (MODERN_META | {VERSION: "2025-11-25"}, MODERN, -32020),
        (MODERN_META | {VERSION: "2031-01-01"}, "2031-01-01", -32022),
    ],
)
def test_meta_must_be_complete_and_of_a_known_revision(workshop, meta, header, code):
    body = message("echo", {"text": "hi"})
    body["params"]["_meta"] = meta
    headers = {"MCP-Protocol-Version": header, "Mcp-Method": "tools/call", "Mcp-Name": "echo"}
    assert refusal(workshop.http.post("/mcp/workshop", json=body, headers=headers)) == (400, code)
