"""What one agent's refused calls store is bounded, and they are all counted."""

import pytest

from gateway.admin.history import read_history
from gateway.audit.refusals import SHORT_BODY_BYTES, Group, RefusalCounts
from gateway.audit.rows import CallIds
from gateway.audit.usage.rollup import roll_up
from tests.support import eventually
from tests.support.upstreams import Upstreams
from tests.support.workshop import ONLY_WORKSHOP, echo, message, post_call, row_of, rows

LARGE = {"text": "x" * 60_000}
MAX_ROWS = 30


@pytest.fixture(scope="module")
def gateway(gateways, dialect):
    log = f"[log]\nrefusal_rows_per_day = {MAX_ROWS}\n[approvals]\nwait_seconds = 0\n"
    return gateways(ONLY_WORKSHOP + log, dialect=dialect)


def send(gateway, agent, tool, arguments, times):
    batch = [message(tool, arguments, id=n) for n in range(times)]
    response = gateway.http.post("/mcp/vault", json=batch, headers={"x-agent-key": agent.key})
    assert len(response.json()) == times


def all_rows(gateway, agent, outcome, total):
    """Return the rows, oldest first, once they add up to the total."""
    where = {"agent": agent.name, "outcome": outcome}
    eventually(lambda: sum(row["count"] for row in rows(gateway, **where)) == total, interval=0.2)
    return rows(gateway, **where)[::-1]


def test_a_limited_agent_stores_little_and_is_counted_in_full(new_gateway):
    gateway = new_gateway(ONLY_WORKSHOP)
    agent, bystander = gateway.agent("vault"), gateway.agent("vault/note")
    gateway.cli("limit", "set", agent.name, "1/day")
    for _ in range(3):
        send(gateway, agent, "echo", LARGE, 100)
    refused = all_rows(gateway, agent, "rate_limited", 299)
    assert refused[0]["arguments"] == LARGE
    assert (refused[-1]["arguments_cut"], len(refused[-1]["arguments"])) == (True, SHORT_BODY_BYTES)
    [stored] = gateway.sql("SELECT sum(length(arguments)) AS size FROM gateway_calls")
    assert stored["size"] < 1_400_000
    other = post_call(gateway, "vault", "echo", LARGE, key=bystander.key)
    assert row_of(gateway, other)["arguments"] == LARGE


def test_requests_that_no_limit_counts_store_little(new_gateway, tmp_path):
    with Upstreams(tmp_path) as upstreams:
        upstreams.add("up", "json")
        gateway = new_gateway("[log]\nrefusal_bytes_per_day = 100_000\n" + upstreams.config)
        agent = gateway.agent("up")
        for method in ("resources/list", "prompts/list") * 5:
            gateway.rpc("up", method, {"cursor": "x" * 60_000}, key=agent.key)
        gateway.call("up", "act", LARGE, key=agent.key)
    call, *lists = rows(gateway, agent=agent.name)
    assert [row["arguments_cut"] for row in lists] == [True] * 8 + [False] * 2
    assert call["arguments"] == LARGE


def test_past_its_rows_every_kind_of_refusal_is_counted(gateway):
    agent = gateway.agent("vault/echo")
    gateway.cli("grant", "add", agent.name, "vault/note", "--approval")
    gateway.cli("grant", "add", agent.name, "vault/echo", "--deny", "--when", 'args.text == "no"')
    kinds = {
        "not_permitted": ("echo", {"text": "no"}),
        "invalid_arguments": ("echo", {"text": 1}),
        "approval_required": ("note", {"text": "hi"}),
        "unknown_tool": ("missing", {}),
    }
    for tool, arguments in kinds.values():
        send(gateway, agent, tool, arguments, 40)
    stored = [row for outcome in kinds for row in all_rows(gateway, agent, outcome, 40)]
    assert sum(row["arguments"] is not None for row in stored) == MAX_ROWS
    assert len(stored) < MAX_ROWS + 15
    assert "x-call-id" not in post_call(gateway, "vault", "missing", key=agent.key).headers
    assert row_of(gateway, echo(gateway, "vault", key=agent.key))["arguments"] == {"text": "hi"}

    _, uses = gateway.with_database(lambda database: read_history(database, agent.name, None))
    assert [(use.tool, use.calls, use.refused) for use in uses] == [
        ("echo", 41, 40),
        ("note", 40, 0),
    ]

    def totals():
        gateway.with_database(roll_up)
        return gateway.sql(
            "SELECT sum(calls) AS calls FROM gateway_usage WHERE facet = 'agent_tools' "
            "AND span = 3600 AND agent = :agent AND tool = 'note'",
            agent=agent.name,
        )

    eventually(lambda: totals() == [{"calls": 40}], interval=0.2)


def test_rows_of_counts_are_bounded_and_lose_no_call():
    counts, written = RefusalCounts(CallIds()), []
    for tick in range(50):
        for n in range(300):
            group = Group("key", "vault", "not_permitted", "mcp", "tools/call", f"{tick}-{n}")
            counts.add("greedy", group, 1)
        written += counts.take_rows()
    written += counts.take_rows(everything=True)
    assert sum(row.count for row in written) == 50 * 300
    assert len(written) < 400
