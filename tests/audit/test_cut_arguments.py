"""A row that holds only part of a refused call's arguments says so, and is not replayed."""

import json

import pytest

from tests.support.workshop import ONLY_WORKSHOP, message, row_of, rows

LIMIT = 200_000
LONG = {"then": "ok", "text": "x" * 100_000}
TOO_LONG = {"then": "ok", "text": "x" * LIMIT}


@pytest.fixture(scope="module")
def gateway(gateways):
    return gateways(f"{ONLY_WORKSHOP}body_bytes = {LIMIT}\n")


def refused_row(gateway, path, body, *grants):
    content = body if isinstance(body, str) else json.dumps(body)
    headers = {"x-agent-key": gateway.agent(*grants).key}
    response = gateway.http.post(path, content=content, headers=headers)
    assert response.is_client_error
    return row_of(gateway, response)


def assert_not_replayed(gateway, row):
    done = gateway.run("calls", "replay", row["id"], "--yes")
    assert done.returncode != 0
    assert "cannot be replayed: its arguments were too long" in done.stderr
    assert rows(gateway, parent_id=row["id"]) == []


@pytest.mark.parametrize(
    ("path", "body", "grants"),
    [
        ("/mcp/vault", message("note", LONG), []),
        ("/mcp/vault", [message("note", LONG)], []),
        ("/mcp/vault/tools/call", {"name": "note", "arguments": LONG}, []),
        ("/run", {"context": {"agent_name": "ceo_agent", "payload": TOO_LONG}}, []),
        ("/mcp/vault", message("note", TOO_LONG), ["vault"]),
        ("/mcp/vault", json.dumps(message("note", {"then": "ok", "n": 12}))[:-4], ["vault"]),
    ],
    ids=["mcp", "batch", "plain", "run", "too large", "invalid"],
)
def test_a_body_that_was_read_in_part_is_flagged(gateway, path, body, grants):
    row = refused_row(gateway, path, body, *grants)
    assert row["arguments_cut"]
    assert '"then":"ok"' in row["arguments"]
    assert_not_replayed(gateway, row)


def test_a_long_line_on_stdio_is_flagged(gateway, monkeypatch):
    agent = gateway.agent("vault")
    monkeypatch.setitem(gateway.env, "GATEWAY_AGENT_KEY", agent.key)
    gateway.run("stdio", "vault", input=json.dumps(message("note", TOO_LONG)) + "\n")
    [row] = rows(gateway, agent=agent.name)
    assert (row["outcome"], row["arguments_cut"]) == ("too_large", True)


def test_a_short_refused_body_is_stored_exactly(gateway):
    number = "0.12345678901234567890123"
    row = refused_row(
        gateway, "/mcp/vault", json.dumps(message("note", {"n": 7})).replace("7", number)
    )
    [stored] = gateway.sql("SELECT arguments FROM gateway_calls WHERE id = :id", id=row["id"])
    assert (stored["arguments"], row["arguments_cut"]) == (f'{{"n":{number}}}', False)


def test_unflagged_rows_of_the_first_release_are_refused_or_warned_of(gateway):
    too_large = refused_row(gateway, "/mcp/vault", message("note", TOO_LONG), "vault")
    forbidden = refused_row(gateway, "/mcp/vault", message("note", LONG))
    gateway.sql("UPDATE gateway_calls SET arguments_cut = false")
    assert_not_replayed(gateway, too_large)
    assert "past the first 64 KiB" in gateway.run("calls", "replay", forbidden["id"]).stderr
