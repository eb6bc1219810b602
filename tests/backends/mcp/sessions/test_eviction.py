"""Whose upstream session ends at `max_sessions`, and how an operator learns of it."""

import pytest

from gateway.backends.mcp.sessions.eviction import (
    Holder,
    PoolFullError,
    SessionUse,
    choose_eviction,
)
from tests.support import UNLIMITED, eventually
from tests.support.admin_api import Api
from tests.support.admins import new_admin, signed_in
from tests.support.metrics import scrape
from tests.support.upstreams import Upstreams, report


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        upstreams.add("own", max_sessions=3)
        upstreams.add("shared", max_sessions=3, isolation="shared")
        upstreams.add("public", max_sessions=3, public=True)
        upstreams.add("crowded", "json", max_sessions=2)
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways, dialect):
    return gateways(UNLIMITED + upstreams.config, dialect=dialect)


def initialize_variously(gateway, name, key):
    for number in range(4):
        capabilities = {"experimental": {str(number): {}}}
        hello = {"protocolVersion": "2025-11-25", "capabilities": capabilities}
        assert "prompts" in gateway.rpc(name, "initialize", hello, key=key).text


@pytest.mark.parametrize("name", ["own", "shared", "public"])
def test_a_callers_extra_sessions_end_no_others_child(gateway, name):
    bystander, greedy = (None if name == "public" else gateway.agent(name).key for _ in range(2))
    pid = report(gateway, name, key=bystander)["pid"]
    report(gateway, name, key=greedy)
    initialize_variously(gateway, name, greedy)
    assert report(gateway, name, key=bystander)["pid"] == pid
    if name != "public":
        report(gateway, name, key=gateway.agent(name).key)
        assert report(gateway, name, key=bystander)["pid"] == pid, "an extra session goes first"


def test_evictions_are_logged_once_counted_and_shown(gateway):
    for _ in range(5):
        report(gateway, "crowded", key=gateway.agent("crowded").key)
    token, api, setting = new_admin(gateway).token, Api(gateway), "upstreams.crowded.max_sessions"

    def count_in(rows):
        return next(one["evictions"] for one in rows if one["name"] == "crowded")

    eventually(lambda: count_in(api.everything("list_upstreams")) == 3)
    assert gateway.output.count(f"Raise {setting}, which is 2.") == 1
    assert scrape(gateway.url, token).total("upstream_evictions_total", upstream="crowded") == 3
    assert count_in(gateway.cli("upstream", "list")) == 3
    assert setting in gateway.run("upstream", "list").stderr
    with signed_in(gateway, token) as console:
        assert setting in console.get("/admin/catalogue/crowded").text


def sessions(*holders, busy=()):
    """Return a session for each holder, the longest unused first."""
    return {
        number: SessionUse(holder, holder.agent is None, number in busy, False, True, number)
        for number, holder in enumerate(holders)
    }


ADA, BOB, CY = map(Holder, ("ada", "bob", "cy"))
HERE, THERE, ELSEWHERE = (Holder(None, f"192.0.2.{number}") for number in range(3))


@pytest.mark.parametrize(
    ("held", "holder", "max_sessions", "evicted"),
    [
        (sessions(ADA, BOB), BOB, 6, None),
        (sessions(ADA, BOB, BOB, BOB), BOB, 6, 1),
        (sessions(HERE, ADA, BOB), BOB, 3, 2),
        (sessions(ADA, HERE, BOB), CY, 3, 1),
        (sessions(HERE, ADA, BOB, BOB), CY, 4, 2),
        (sessions(HERE, THERE, THERE), THERE, 6, 1),
        (sessions(ADA, HERE, THERE, THERE), ELSEWHERE, 6, 2),
    ],
)
def test_which_session_makes_room(held, holder, max_sessions, evicted):
    assert choose_eviction(held, holder, max_sessions) == evicted


@pytest.mark.parametrize(
    ("held", "holder"),
    [(sessions(ADA, BOB, BOB, busy=(1, 2)), BOB), (sessions(HERE, THERE, busy=(1,)), THERE)],
)
def test_a_holder_whose_sessions_are_busy_is_refused_another(held, holder):
    with pytest.raises(PoolFullError, match="max_sessions"):
        choose_eviction(held, holder, 3)
