"""No answered call is missing from the log: not after a crash, and not after an outage."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest
from sqlalchemy import func, select

from gateway.storage.tables import calls
from tests.support import UNLIMITED, eventually
from tests.support.admins import new_admin
from tests.support.metrics import scrape
from tests.support.relay import Relay
from tests.support.workshop import (
    WORKSHOP,
    echo,
    error_code,
    post_call,
    refusal,
    row_of,
    rows,
)

CALLERS = 8


def test_after_a_crash_under_load_every_answered_call_is_in_the_log(new_gateway, dialect):
    gateway = new_gateway("[log]\nbodies = false\n" + WORKSHOP, dialect=dialect)
    key = gateway.agent("vault").key
    token = new_admin(gateway, read_only=True).token
    answered = []

    def executed():
        return scrape(gateway.url, token).total("calls_total", outcome="ok")

    def call_until_it_dies():
        with suppress(httpx2.TransportError):
            while True:
                answered.append(echo(gateway, "vault", key=key))

    async def crash_with_calls_in_flight(database):
        """Block the log, and kill the gateway once every caller's call has run unlogged."""
        lock = "BEGIN IMMEDIATE" if dialect == "sqlite" else "LOCK gateway_calls"
        async with database.engine.connect() as connection:
            await connection.exec_driver_sql(lock)
            committed = await connection.scalar(select(func.count()).select_from(calls))
            eventually(lambda: executed() >= committed + CALLERS, interval=0.01)
            ran = executed()
            gateway.kill()
        return ran

    assert executed() == 0  # the first scrape is slow, so make it before the log is blocked
    with ThreadPoolExecutor(CALLERS) as callers:
        running = [callers.submit(call_until_it_dies) for _ in range(CALLERS)]
        try:
            eventually(lambda: len(answered) > 100, interval=0.01)
            ran = gateway.with_database(crash_with_calls_in_flight)
        finally:
            gateway.kill()
    assert [caller.exception() for caller in running] == [None] * CALLERS
    assert ran - len(answered) == CALLERS  # each caller had a call in flight
    logged = rows(gateway, outcome="ok")
    assert {response.headers["x-call-id"] for response in answered} <= {row["id"] for row in logged}
    assert {(row["arguments"], row["result"]) for row in logged} == {(None, None)}


@pytest.fixture(scope="module")
def relayed(gateways):
    gateway = gateways(UNLIMITED + WORKSHOP, dialect="postgresql", start=False)
    with Relay(gateway.database_url) as relay:
        gateway.env["GATEWAY_DATABASE_URL"] = relay.url
        yield gateway.start(), relay


@pytest.fixture
def gateway(relayed):
    return relayed[0]


@pytest.fixture
def relay(relayed, gateway):
    yield relayed[1]
    relayed[1].restore()
    eventually(lambda: gateway.http.get("/ready").is_success)


@pytest.mark.parametrize("outage", [Relay.cut, Relay.freeze])
def test_a_call_that_ran_is_answered_and_logged_later(gateway, relay, outage):
    agent = gateway.agent("vault")
    assert echo(gateway, "vault", key=agent.key).is_success
    outage(relay)
    ran = echo(gateway)
    assert ran.headers["x-call-logged"] == "pending"
    assert ran.json()["result"]["_meta"] == {"gateway/logged": False}
    assert ran.json()["result"]["structuredContent"]["ok"]
    for response in (echo(gateway), echo(gateway, "vault", key=agent.key)):
        assert refusal(response) == (503, 503)
        assert (response.json()["id"], response.headers["retry-after"]) == (1, "1")
    assert gateway.http.get("/ready").status_code == 503
    assert gateway.http.get("/health").status_code == 200

    relay.restore()
    eventually(lambda: gateway.http.get("/ready").is_success)
    assert row_of(gateway, ran)["outcome"] == "ok"
    again = echo(gateway, "vault", key=agent.key)
    assert "x-call-logged" not in again.headers
    assert row_of(gateway, again)["outcome"] == "ok"
    assert "Traceback" not in gateway.output


def test_a_cached_key_is_not_trusted_without_the_database(gateway, relay):
    key = gateway.agent("cellar").key
    assert gateway.rpc("cellar", "ping", key=key).is_success
    relay.cut()
    eventually(lambda: gateway.rpc("cellar", "ping", key=key).status_code == 503)
    relay.restore()
    [counted] = eventually(lambda: rows(gateway, category="cellar"), interval=0.2)
    assert (counted["outcome"], counted["count"]) == ("unavailable", 1)


def test_connections_that_died_while_idle_fail_no_call(gateway, relay):
    key = gateway.agent("vault").key
    gateway.call("vault", "note", {"text": "before"}, key=key)
    relay.cut()
    relay.restore()
    response = post_call(gateway, "vault", "note", {"text": "after"}, key=key)
    assert row_of(gateway, response)["outcome"] == "ok"


def test_a_tool_whose_database_freezes_still_times_out(gateway, relay):
    gateway.call("workshop", "note", {"text": "before"})
    relay.freeze()
    gateway.http.timeout = 12
    assert error_code(gateway.call("hasty", "note", {"text": "frozen"})) == "timeout"
    relay.restore()
    eventually(lambda: gateway.http.get("/ready").is_success)
    assert "frozen" not in gateway.call("workshop", "read_notes")["structuredContent"]["result"]
