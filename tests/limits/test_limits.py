"""Limits are enforced across replicas, restarts and outages, and cost few queries."""

import time
from collections import Counter

import pytest

from tests.support import eventually
from tests.support.commands import fails, succeeds
from tests.support.controls import at_once, clear_of_midnight, limit  # noqa: F401
from tests.support.relay import Relay
from tests.support.runs import handyman, note, notes, run
from tests.support.workshop import WORKSHOP, echo, message, post_call, refusal, row_of

CONFIG = WORKSHOP + handyman("handyman")


@pytest.fixture(scope="module")
def gateway(gateways):
    return gateways(CONFIG)


@pytest.fixture(scope="module")
def replicas(gateways):
    first = gateways(CONFIG, dialect="postgresql")
    return first, first.replica()


def statuses(gateway, agent, times):
    return [echo(gateway, "vault", key=agent.key).status_code for _ in range(times)]


def used(gateway, agent):
    return [one["used"] for one in succeeds(gateway, "limit", "list", agent.name)]


def test_two_replicas_run_exactly_the_limit(replicas):
    agent = replicas[0].agent("vault")
    limit(replicas[0], agent, "100/day")

    def call(number):
        return post_call(replicas[number % 2], "vault", "note", {"text": "quota"}, key=agent.key)

    assert Counter(response.status_code for response in at_once(300, call)) == {200: 100, 429: 200}
    assert notes(replicas[0], "quota") == 100


def test_a_limit_falls_short_by_at_most_one_reservation(replicas):
    agent = replicas[0].agent("vault")
    limit(replicas[0], agent, "400/day")
    assert statuses(replicas[1], agent, 1) == [200]  # this replica reserves three more calls
    answers = at_once(420, lambda _: echo(replicas[0], "vault", key=agent.key).status_code)
    assert Counter(answers) == {200: 396, 429: 24}
    assert statuses(replicas[1], agent, 4) == [200, 200, 200, 429]


def test_a_call_that_one_limit_refuses_uses_up_no_other(replicas):
    first, second = replicas
    agent = first.agent("vault")
    limit(first, agent, "4/day")
    limit(first, agent, "1/day", "vault/echo")
    assert statuses(first, agent, 3) + statuses(second, agent, 2) == [200, 429, 429, 429, 429]
    others = [post_call(second, "vault", "greet", key=agent.key).status_code for _ in range(4)]
    assert others == [200, 200, 200, 429]


def test_lowering_or_raising_a_limit_takes_effect_at_once(replicas):
    first, second = replicas
    agent = first.agent("vault")
    limit(first, agent, "100000/day")
    assert statuses(first, agent, 2) + statuses(second, agent, 1) == [200] * 3
    limit(first, agent, "5/day")
    assert statuses(second, agent, 1) == [429]  # the other replica's reservation still counts
    assert statuses(first, agent, 3) == [200, 200, 429]
    limit(first, agent, "6/day")
    assert statuses(second, agent, 2) == [200, 429]


def test_an_outage_a_stop_and_a_crash_add_no_calls(replicas):
    small, large = replicas[0].agent("vault"), replicas[0].agent("vault")
    limit(replicas[0], small, "3/day")
    limit(replicas[0], large, "1000/day")
    with Relay(replicas[0].database_url) as relay:
        server = replicas[0].replica(start=False)
        server.env["GATEWAY_DATABASE_URL"] = relay.url
        assert statuses(server.start(), small, 1) == [200]
        relay.cut()
        assert statuses(server, small, 3) == [503] * 3
        relay.restore()
        eventually(lambda: statuses(server, small, 1) == [200])

        assert (statuses(server, large, 3), used(replicas[0], large)) == ([200] * 3, [10])
        server.restart()
        assert used(replicas[0], large) == [3]

        assert statuses(server, small, 1) + statuses(server, large, 1) == [200] * 2
        server.kill()
    assert (statuses(replicas[0], small, 1), used(replicas[0], large)) == ([429], [13])


def test_a_refusal_says_when_to_retry(gateway):
    agent = gateway.agent("vault")
    limit(gateway, agent, "1/day")
    limit(gateway, agent, "1/second")
    assert statuses(gateway, agent, 1) == [200]
    response = echo(gateway, "vault", key=agent.key)
    assert refusal(response) == (429, 429)
    wait = int(response.headers["retry-after"])
    assert wait == response.json()["error"]["data"]["retry_after"]
    assert abs(wait - (86400 - time.time() % 86400)) < 30
    row = row_of(gateway, response)
    assert (row["outcome"], "1/day on *" in row["reason"]) == ("rate_limited", True)


def test_each_window_starts_from_zero(gateway):
    agent = gateway.agent("vault")
    limit(gateway, agent, "2/second")
    began, seen = int(time.time()), Counter()
    while seen[200] < 5:
        seen.update(statuses(gateway, agent, 1))
        assert seen[200] <= 2 * (int(time.time()) - began + 1)


def test_only_calls_that_reach_their_tool_count_at_every_entry_point(gateway):
    agent = gateway.agent("vault/echo", "vault/misbehave", "run/handyman")
    limit(gateway, agent, "5/day")
    headers = {"X-Agent-Key": agent.key}
    for tool in ("echo", "greet", "nothing"):  # invalid, denied, unknown
        post_call(gateway, "vault", tool, key=agent.key)
    gateway.rpc("vault", "tools/list", key=agent.key)
    assert used(gateway, agent) == [0]
    assert gateway.call("vault", "misbehave", {"how": "wrong_type"}, key=agent.key)["isError"]
    gateway.call("", "vault__echo", {"text": "hi"}, key=agent.key)
    run(gateway, agent, "handyman", note("limited"))
    batch = [message("echo", {"text": "hi"}, id=number) for number in range(3)]
    answers = gateway.http.post("/mcp/vault", json=batch, headers=headers).json()
    assert [answer.get("error", {}).get("code") for answer in answers] == [None, None, 429]
    plain = gateway.http.post("/mcp/vault/tools/call", json=batch[0]["params"], headers=headers)
    assert (plain.status_code, "retry-after" in plain.headers) == (429, True)
    run(gateway, agent, "handyman", note("limited"), status=429)
    assert notes(gateway, "limited") == 1


def test_a_high_limit_and_a_flood_of_refusals_take_few_database_locks(gateway):
    free, high, exhausted = (gateway.agent("vault") for _ in range(3))
    limit(gateway, high, "100000/day")
    limit(gateway, exhausted, "1/day")
    gateway.sql("CREATE TABLE locks (agent TEXT)")
    gateway.sql(
        "CREATE TRIGGER count_locks AFTER UPDATE ON gateway_agents "
        "BEGIN INSERT INTO locks VALUES (new.name); END"
    )
    assert statuses(gateway, free, 5) + statuses(gateway, high, 40) == [200] * 45
    began = time.monotonic()
    answers = at_once(100, lambda _: echo(gateway, "vault", key=exhausted.key).status_code)
    seconds = time.monotonic() - began
    assert Counter(answers) == {200: 1, 429: 99}
    locks = Counter(row["agent"] for row in gateway.sql("SELECT agent FROM locks"))
    assert (locks[free.name], locks[high.name]) == (0, 1)
    assert locks[exhausted.name] <= 2 + seconds


def test_the_limit_commands(gateway):
    agent = gateway.agent("vault")
    stored = succeeds(gateway, "limit", "set", agent.name, "1/day", "--on", "vault/e*")
    assert succeeds(gateway, "limit", "list", agent.name) == [stored]
    assert statuses(gateway, agent, 2) == [200, 429]
    for rate in ("100", "5/week", "-1/day", "1.5/hour", f"{10**30}/day"):
        assert "like 100/minute" in fails(gateway, "limit", "set", agent.name, "--", rate)
    assert "--deny" in fails(gateway, "limit", "set", agent.name, "0/day")
    assert "no agent named" in fails(gateway, "limit", "set", "nobody", "1/day")
    assert "no limit on '*'" in fails(gateway, "limit", "remove", agent.name)
    remove = "limit", "remove", agent.name, "--on", "vault/e*"
    assert "no limit by the hour" in fails(gateway, *remove, "--per", "hour")
    assert succeeds(gateway, *remove) == [stored | {"used": 1}]
    assert statuses(gateway, agent, 1) == [200]
    changes = succeeds(gateway, "changes", "list", "--agent", agent.name)
    assert [change["action"] for change in changes[:2]] == ["limit.remove", "limit.set"]


def move_window(gateway, agent, seconds, taken):
    """Leave the row as calls do under a clock that is this far ahead."""
    gateway.sql(
        "UPDATE gateway_limits SET window_start = :start, taken = :taken WHERE agent = :agent",
        start=int(time.time()) + seconds,
        taken=taken,
        agent=agent.name,
    )


def test_a_limit_recovers_from_a_clock_that_was_a_day_ahead(gateway):
    agent = gateway.agent("vault")
    limit(gateway, agent, "3/second")
    move_window(gateway, agent, 86400, taken=1)
    answers = [echo(gateway, "vault", key=agent.key) for _ in range(5)]
    assert answers[0].status_code == 200
    assert {answer.headers.get("retry-after", "1") for answer in answers} == {"1"}
    eventually(lambda: statuses(gateway, agent, 1) == [200], timeout=10)


def test_a_small_step_back_of_the_clock_opens_no_window_twice(gateway):
    agent = gateway.agent("vault")
    limit(gateway, agent, "3/second")
    move_window(gateway, agent, 50, taken=3)
    response = echo(gateway, "vault", key=agent.key)
    assert response.status_code == 429
    assert int(response.headers["retry-after"]) > 10
