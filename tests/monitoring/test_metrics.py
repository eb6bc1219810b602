"""What /metrics reports for one worker, including during a database outage."""

import pytest

from gateway.audit.counts import OTHER, CallCounts
from gateway.auth.admins import revoke_admin
from tests.support import UNLIMITED, eventually
from tests.support.admins import bearer, new_admin
from tests.support.metrics import scrape
from tests.support.relay import Relay
from tests.support.upstreams import Upstreams
from tests.support.workshop import WORKSHOP, echo, post_call


@pytest.fixture(scope="module")
def gateway(gateways, tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        for name in ("steady", "flaky", "idle"):
            upstreams.add(name, "json", public=True)
        config = UNLIMITED + WORKSHOP + upstreams.config
        gateway = gateways(config, dialect="postgresql", start=False)
        gateway.admin = new_admin(gateway, read_only=True)
        gateway.scrape = lambda: scrape(gateway.url, gateway.admin.token)
        with Relay(gateway.database_url) as gateway.relay:
            gateway.env["GATEWAY_DATABASE_URL"] = gateway.relay.url
            yield gateway.start()
            gateway.stop()


def test_calls_are_counted_and_timed(gateway):
    for _ in range(3):
        echo(gateway, "hasty")
    post_call(gateway, "hasty", "echo", {"text": 5})
    post_call(gateway, "hasty", "misbehave", {"how": "hang"})
    post_call(gateway, "hasty", "greet")
    seen = gateway.scrape()
    assert {
        (one.labels["tool"], one.labels["outcome"]): one.value
        for one in seen.of("calls_total")
        if one.labels["category"] == "hasty"
    } == {
        ("echo", "ok"): 3,
        ("echo", "invalid_arguments"): 1,
        ("misbehave", "timeout"): 1,
        ("greet", "not_permitted"): 1,
    }
    assert seen.total("call_duration_seconds_count", category="hasty") == 5
    slow = {"category": "hasty", "tool": "misbehave"}
    assert seen.total("call_duration_seconds_sum", **slow) >= 0.29
    assert seen.total("call_duration_seconds_bucket", le="0.25", **slow) == 0
    assert seen.total("call_duration_seconds_bucket", le="60.0", **slow) == 1
    assert seen.total("workers") == 1


def test_callers_cannot_multiply_series_and_a_flood_is_counted(gateway):
    key = gateway.agent("*").key

    def invent(word):
        post_call(gateway, word, word, key=key)
        post_call(gateway, "vault", word, key=key)
        post_call(gateway, "steady", word, key=key)
        gateway.rpc("vault", word, key=key)
        gateway.rpc("steady", "resources/read", {"uri": f"file:///{word}"}, key=key)
        gateway.rpc("steady", "prompts/get", {"name": word}, key=key)
        gateway.http.post("/run", json={"context": {"agent_name": word}})

    invent("invented-a")
    before = gateway.scrape()
    invent("invented-b")
    for number in range(100):  # more than the log stores one by one
        post_call(gateway, "cellar", f"invented-{number}")
    after = gateway.scrape()
    assert "invented" not in str(after)
    assert len(after) == len(before) + 1
    assert after.total("calls_total") == before.total("calls_total") + 107
    assert after.total("calls_total", category="cellar", outcome="unauthenticated") == 100


def test_an_upstream_cannot_multiply_series_either():
    counts = CallCounts()
    for number in range(600):
        counts.add(("many", "tools/call", f"tool-{number}", "ok"), 0)
    assert len(counts.series) == 501
    assert counts.series["many", "tools/call", OTHER, "ok"][0] == 100


def test_upstream_states(gateway):
    gateway.call("steady", "act")
    gateway.call("flaky", "act")
    assert gateway.call("flaky", "act", {"hang_up": True})["isError"]
    states = [one.labels for one in gateway.scrape().of("upstream_state") if one.value]
    assert {one["upstream"]: one["state"] for one in states} == {
        "steady": "up",
        "flaky": "down",
        "idle": "unused",
    }


@pytest.mark.parametrize("outage", [Relay.cut, Relay.freeze])
def test_a_stalled_log_is_reported_without_the_database(gateway, outage):
    revoked = new_admin(gateway)
    scrape(gateway.url, revoked.token)
    gateway.with_database(lambda database: revoke_admin(database, revoked.admin, actor="test"))
    assert gateway.http.get("/metrics", headers=bearer(revoked.token)).status_code == 401
    refused = gateway.scrape().total("calls_total", outcome="unavailable")
    outage(gateway.relay)
    try:
        assert echo(gateway).headers["x-call-logged"] == "pending"
        assert echo(gateway).status_code == 503
        seen = gateway.scrape()
        if outage is Relay.cut:
            for path, admin in (("/metrics", revoked), ("/admin", gateway.admin)):
                assert gateway.http.get(path, headers=bearer(admin.token)).status_code == 503
    finally:
        gateway.relay.restore()
    assert seen.total("log_stalled_workers") == 1
    assert seen.total("log_backlog_rows") >= 1
    assert seen.total("calls_total", outcome="unavailable") == refused + 1
    eventually(lambda: gateway.scrape().total("log_stalled_workers") == 0)
