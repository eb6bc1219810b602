"""What a log row contains and omits, and how long it is kept, on both databases."""

import json
from datetime import timedelta

import pytest
from sqlalchemy import update

from gateway.clock import utc_now
from gateway.storage.tables import calls
from tests.support import MODERN, UNLIMITED, eventually
from tests.support.commands import succeeds
from tests.support.workshop import WORKSHOP, echo, message, post_call, row_of, rows

SMALL_LOG = "[log]\nanonymous_rows = 100\nretention_days = 2\n"


@pytest.fixture(scope="module")
def gateway(gateways, dialect):
    return gateways(UNLIMITED + SMALL_LOG + WORKSHOP, dialect=dialect)


@pytest.fixture
def agent(gateway):
    return gateway.agent("vault")


def make_anonymous_calls(gateway, count):
    batch = [message("echo", {"text": "hi"}, id=n) for n in range(count)]
    assert len(gateway.http.post("/mcp/workshop", json=batch).json()) == count


def test_a_row_records_the_whole_call(gateway, agent):
    before = utc_now()
    response = echo(gateway, "vault", key=agent.key, revision=MODERN)
    row = row_of(gateway, response)
    assert before <= row["time"] <= utc_now()
    assert row["duration_ms"] > 0
    assert row["result"]["content"] == response.json()["result"]["content"]
    expected = {
        "agent": agent.name,
        "key_id": agent.key_id,
        "category": "vault",
        "tool": "echo",
        "arguments": {"text": "hi"},
        "outcome": "ok",
        "reason": "grant: allow vault",
        "client": "tests 1",
        "revision": MODERN,
        "address": "127.0.0.1",
        "arguments_masked": False,
        "result_cut": False,
    }
    assert {name: row[name] for name in expected} == expected


def test_failures_and_refusals_have_their_outcomes(gateway, agent):
    for category, tool, arguments, outcome in [
        ("vault", "note", {"text": "x", "then": "fail"}, "tool_error"),
        ("vault", "echo", {"text": 1}, "invalid_arguments"),
        ("vault", "misbehave", {"how": "raise"}, "internal_error"),
        ("vault", "nothing", {"a": 1}, "unknown_tool"),
        ("cellar", "echo", {"text": "x"}, "not_permitted"),
        ("nowhere", "echo", {"text": "x"}, "unknown_category"),
    ]:
        row = row_of(gateway, post_call(gateway, category, tool, arguments, key=agent.key))
        assert (row["category"], row["tool"], row["arguments"]) == (category, tool, arguments)
        assert row["outcome"] == outcome
    assert len(rows(gateway, agent=agent.name)) == 6


def test_a_revoked_key_is_logged_under_its_agent(gateway, agent):
    succeeds(gateway, "key", "revoke", agent.key_id)
    row = row_of(gateway, echo(gateway, "vault", key=agent.key))
    assert (row["agent"], row["key_id"]) == (agent.name, agent.key_id)
    assert row["outcome"] == "unauthenticated"


def test_secrets_reach_the_caller_but_not_the_log(gateway, agent):
    value = {"login": {"apiKey": "s3cr3t-value"}, "note": "use s3cr3t-value", "max_tokens": 5}
    response = post_call(gateway, "vault", "mirror", {"value": value}, key=agent.key)
    assert response.json()["result"]["structuredContent"]["result"] == value
    row = row_of(gateway, response)
    masked = {"login": {"apiKey": "[masked]"}, "note": "use [masked]", "max_tokens": 5}
    assert row["arguments"] == {"value": masked}
    assert json.loads(row["result"]["content"][0]["text"]) == masked
    assert row["arguments_masked"] is row["result_masked"] is True
    assert "s3cr3t" not in str(row)


def test_long_bodies_are_cut_and_marked(gateway, agent):
    for key, max_bytes in ((agent.key, 65536), (None, 1024)):
        response = post_call(gateway, "workshop", "echo", {"text": "€" * 30_000}, key=key)
        row = row_of(gateway, response)
        for body in ("arguments", "result"):
            assert max_bytes - 3 < len(row[body].encode()) <= max_bytes
            assert row[f"{body}_cut"]


def test_nul_is_logged_wherever_a_caller_puts_it(gateway, agent):
    row = row_of(gateway, post_call(gateway, "vault", "echo", {"text": "a\0b"}, key=agent.key))
    assert row["arguments"] == {"text": "a\0b"}
    meta = {"io.modelcontextprotocol/clientInfo": {"name": "\0"}}
    params = {"name": "a\0", "_meta": meta}
    row = row_of(
        gateway, gateway.rpc("vault", "tools/call", params, key=agent.key, revision=MODERN)
    )
    assert (row["tool"], row["client"]) == ("a\ufffd", "\ufffd")
    assert row_of(gateway, gateway.rpc("%00", "\0", key=agent.key))["method"] == "\ufffd"


def test_pruning_deletes_old_and_surplus_anonymous_rows_only(gateway, agent):
    old, recent = (echo(gateway, key=agent.key).headers["x-call-id"] for _ in range(2))

    async def age(database):
        async with database.engine.begin() as connection:
            for call_id, hours in ((old, 49), (recent, 47)):
                then = utc_now() - timedelta(hours=hours)
                await connection.execute(update(calls).where(calls.c.id == call_id), {"time": then})

    gateway.with_database(age)
    for _ in range(2):
        make_anonymous_calls(gateway, 70)
    anonymous = "SELECT count(*) AS n FROM gateway_calls WHERE agent IS NULL"
    eventually(lambda: 100 <= gateway.sql(anonymous)[0]["n"] <= 111)
    assert [row["id"] for row in rows(gateway, agent=agent.name)] == [recent]


def test_a_flood_of_anonymous_refusals_is_counted(gateway, agent):
    sent = [echo(gateway, "cellar") for _ in range(100)]
    assert {response.status_code for response in sent} == {401}

    def flood():
        return rows(gateway, category="cellar", outcome="unauthenticated")

    eventually(lambda: sum(row["count"] for row in flood()) == 100, interval=0.2)
    assert len(flood()) < 85
    named = {response.headers.get("x-call-id") for response in sent} - {None}
    assert named <= {row["id"] for row in flood()}
    assert row_of(gateway, echo(gateway, "cellar", key=agent.key))["outcome"] == "not_permitted"
