"""Tools that use the database, and shutdown, when PostgreSQL dies or stops responding."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.storage import DATABASE_ERRORS, open_database
from tests.fixtures.workshop import notes
from tests.support import UNLIMITED, eventually
from tests.support.postgres import fresh_database
from tests.support.relay import Relay
from tests.support.workshop import WORKSHOP, error_code, post_call, refusal, row_of

# Calls may take far longer than the client waits, so no answer here comes from a call's timeout.
LONG_TIMEOUT = UNLIMITED + "call_seconds = 600\n[categories.analytics]\npublic = true\n" + WORKSHOP
WAITING = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


@pytest.fixture(scope="module")
def relayed(gateways):
    gateway = gateways(LONG_TIMEOUT, dialect="postgresql", start=False)
    with Relay(gateway.database_url) as relay:
        gateway.env["GATEWAY_DATABASE_URL"] = relay.url
        yield gateway.start(), relay


@pytest.fixture
def gateway(relayed):
    return relayed[0]


@pytest.fixture
def relay(relayed, gateway):
    eventually(lambda: post_call(gateway, "workshop", "read_notes").is_success)
    yield relayed[1]
    relayed[1].restore()


def note_behind_a_lock(gateway, lock, text, meanwhile):
    """Return the response to a write that waits for `lock` while something else happens."""

    async def hold(database):
        async with database.engine.connect() as connection:
            await connection.exec_driver_sql(lock)
            writing = asyncio.create_task(
                asyncio.to_thread(post_call, gateway, "workshop", "note", {"text": text})
            )
            await asyncio.to_thread(eventually, lambda: gateway.sql(f"SELECT pid {WAITING}"))
            meanwhile()
            return await writing

    return gateway.with_database(hold)


def test_a_tool_that_loses_its_connection_gets_503_and_a_row(gateway, relay):
    response = note_behind_a_lock(gateway, f"LOCK {notes.name}", "cut", relay.cut)
    assert (refusal(response), response.headers["retry-after"]) == ((503, 503), "1")
    relay.restore()
    eventually(lambda: gateway.http.get("/ready").is_success)
    assert row_of(gateway, response)["outcome"] == "unavailable"
    assert "cut" not in gateway.call("workshop", "read_notes")["structuredContent"]["result"]


def test_a_commit_in_doubt_does_not_invite_a_second_write(gateway, relay):
    gateway.sql(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END'"
    )
    gateway.sql(
        f"CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON {notes.name} INITIALLY DEFERRED "
        "FOR EACH ROW EXECUTE FUNCTION stall()"
    )
    response = note_behind_a_lock(gateway, "SELECT pg_advisory_xact_lock(1)", "doubt", relay.cut)
    assert error_code(response.json()["result"]) == "tool_unavailable"


@pytest.mark.parametrize("outage", [Relay.freeze, Relay.strand])
def test_an_unresponsive_database_gives_503_to_every_waiting_tool(gateway, relay, outage):
    calls = [("workshop", "note", {"text": "frozen"}), ("workshop", "read_notes", {})] * 12
    calls += [("events", "list_events", {}), ("analytics", "get_usage", {})] * 6
    outage(relay)
    with ThreadPoolExecutor(len(calls)) as callers:
        responses = list(callers.map(lambda call: post_call(gateway, *call), calls))
    assert {response.status_code for response in responses} == {503}
    relay.restore()
    eventually(lambda: post_call(gateway, "workshop", "read_notes").is_success)
    assert "frozen" not in gateway.call("workshop", "read_notes")["structuredContent"]["result"]
    assert "Traceback" not in gateway.output


def test_sigterm_ends_a_gateway_whose_database_is_frozen(gateway, relay):
    relay.freeze()
    assert gateway.stop() == 0
    assert "Traceback" not in gateway.output


async def test_callers_waiting_for_a_pool_learn_that_it_cannot_connect(postgres_url):
    async def failure():
        try:
            await database.tool_engine.connect()
        except DATABASE_ERRORS as error:
            return type(error).__module__

    with fresh_database(postgres_url) as url, Relay(url) as relay:
        database = await open_database(relay.url)
        relay.cut()
        sources = await asyncio.gather(*(failure() for _ in range(25)))
        await database.close()
    assert not {None, "sqlalchemy.exc"} & set(sources)  # the latter is the pool's own timeout
