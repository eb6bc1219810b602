import json

import jsonschema
import pytest

from tests.support import ROOT, eventually

CONFIG = f"""
[log]
anonymous_rows = 3

[categories.workshop]
path = {json.dumps(str(ROOT / "tests" / "fixtures" / "workshop.py"))}
public = true
"""
PRIVATE = "words-that-must-stay-private"


@pytest.fixture(scope="module")
def gateway(gateways, dialect):
    return gateways(CONFIG, dialect=dialect)


@pytest.fixture(scope="module")
def analyst(gateway):
    return gateway.agent("analytics")


@pytest.fixture(scope="module")
def ask(gateway, analyst):
    def ask(name, /, **arguments):
        answer = gateway.call("analytics", name, arguments, key=analyst.key)["structuredContent"]
        return answer["result"] if answer["ok"] else answer["error"]

    return ask


@pytest.fixture(scope="module")
def worker(gateway):
    """Return an agent with three successful calls, two failures and two refusals."""
    agent = gateway.agent()
    for _ in range(3):
        gateway.call("workshop", "echo", {"text": PRIVATE}, key=agent.key)
    gateway.call("workshop", "note", {"text": PRIVATE, "then": "fail"}, key=agent.key)
    gateway.call("workshop", "note", {PRIVATE: 1}, key=agent.key)
    for tool in ("greet", PRIVATE):
        gateway.rpc("workshop", "tools/call", {"name": tool}, key=agent.key)
    return agent.name


def test_it_needs_a_grant(gateway):
    assert gateway.rpc("analytics", "tools/list").status_code == 401
    assert gateway.rpc("analytics", "tools/list", key=gateway.agent().key).status_code == 403


def test_a_call_is_counted_as_soon_as_it_is_answered(gateway, ask):
    agent = gateway.agent()
    for made in range(1, 4):
        gateway.call("workshop", "release", key=agent.key)
        assert ask("get_usage", agent=agent.name)["total"]["calls"] == made


def test_usage_over_time(ask, worker):
    usage = ask("get_usage", period="30m", agent=worker)
    assert [usage["total"][name] for name in ("calls", "ok", "errors", "refusals")] == [7, 3, 2, 2]
    assert (usage["step"], len(usage["points"])) == ("minute", 31)
    assert sum(point["calls"] for point in usage["points"]) == 7
    assert len(ask("get_usage", period="2d", step="day")["points"]) == 3


def test_top_tools(ask, worker):
    def ranked(**arguments):
        tools = ask("get_top_tools", agent=worker, **arguments)["tools"]
        return [(use["tool"], use["calls"]) for use in tools]

    assert ranked(limit=2) == [("echo", 3), ("note", 2)]
    assert ranked(order="errors") == [("note", 2)]
    assert ranked(order="refusals") == [(None, 1), ("greet", 1)]


def test_agent_activity(ask, worker):
    agents = ask("get_agent_activity", category="workshop", tool="note")["agents"]
    assert [(use["agent"], use["errors"]) for use in agents] == [(worker, 2)]


def test_errors(ask, worker):
    errors = ask("get_errors", agent=worker)
    assert {(problem["tool"], problem["outcome"]) for problem in errors["problems"]} == {
        ("note", "tool_error"),
        ("note", "invalid_arguments"),
        ("greet", "not_permitted"),
        (None, "unknown_tool"),
    }
    assert list(errors["outcomes"].values()) == [1, 1, 1, 1]


def test_latency(gateway, ask, worker):
    rows = gateway.sql("SELECT duration_ms FROM gateway_calls WHERE tool = 'echo' ORDER BY 1")
    [echo] = ask("get_latency", tool="echo")["tools"]
    assert (echo["calls"], echo["max_ms"]) == (3, rows[2]["duration_ms"])
    assert echo["p50_ms"] == pytest.approx(rows[1]["duration_ms"], rel=0.05)
    assert ask("get_latency", tool="never\0called")["overall"] is None


def test_answers_fit_their_schemas_and_hold_no_argument_result_or_reason(gateway, analyst, worker):
    tools = gateway.rpc("analytics", "tools/list", key=analyst.key).json()["result"]["tools"]
    assert len(tools) == 5
    for tool in tools:
        assert all(part["description"] for part in tool["inputSchema"]["properties"].values())
        result = gateway.call("analytics", tool["name"], key=analyst.key)
        assert result["structuredContent"]["ok"]
        jsonschema.validate(result["structuredContent"], tool["outputSchema"])
        assert PRIVATE not in json.dumps(result)
        assert "Changed my mind" not in json.dumps(result)


def test_anonymous_calls_still_count_once_their_rows_are_dropped(gateway, ask):
    for _ in range(10):
        gateway.call("workshop", "mirror", {"value": {}})
    # One over the cap, since the last row may be committed after the last pruning has looked.
    eventually(lambda: len(gateway.sql("SELECT id FROM gateway_calls WHERE agent IS NULL")) <= 4)
    [anonymous] = ask("get_agent_activity", tool="mirror")["agents"]
    assert (anonymous["agent"], anonymous["calls"]) == (None, 10)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ({"period": "lately"}, "Write it like"),
        ({"period": "0h"}, "empty"),
        ({"period": "999999999w"}, "hundred years"),
        ({"period": "7d", "step": "minute"}, "longer step"),
        ({"until": "0001-01-01T00:00:00+14:00"}, "keeps no calls before"),
        ({"until": "2027-03-04T00:00:00"}, "timezone"),
    ],
)
def test_a_bad_period_says_what_to_fix(ask, arguments, hint):
    error = ask("get_usage", **arguments)
    assert error["code"] == "invalid_arguments"
    assert hint in error["message"]
