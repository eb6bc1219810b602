"""A full disk is reported by its cause, and SQLite recovers from it."""

import json
import secrets

import pytest

from tests.support import UNLIMITED, eventually
from tests.support.small_disk import MIB, can_mount, small_disk
from tests.support.workshop import WORKSHOP, echo, post_call, refusal, row_of

needs_mount = pytest.mark.skipif(not can_mount(), reason="user namespaces are not available")
DISK_FULL = "The disk of the gateway's database is full. Try again later."
NOT_READY = "The call log cannot be written: the database's disk is full."


def large_call(gateway, key):
    return post_call(gateway, "vault", "echo", {"text": secrets.token_hex(30_000)}, key=key)


def is_logged(response):
    return response.status_code == 200 and "x-call-logged" not in response.headers


def assert_refused_for_the_disk(response):
    assert refusal(response) == (503, 503)
    assert response.json()["error"]["message"] == DISK_FULL
    assert response.headers["retry-after"]


@needs_mount
def test_a_log_that_fills_the_disk_loses_its_oldest_rows_and_says_so(new_gateway):
    gateway = new_gateway(WORKSHOP, start=False)
    with small_disk(gateway, 12 * MIB) as disk:
        key = gateway.cli("agent", "create", "a", "--allow", "*")["key"]
        gateway.start()
        anonymous = echo(gateway)
        responses = []
        for _ in range(120):  # these log more than the disk holds
            responses.append(large_call(gateway, key))
            responses.append(post_call(gateway, "vault", "note", {"text": "n" * 4000}, key=key))
        assert all(map(is_logged, responses))
        assert gateway.http.get("/ready").is_success

        oldest, *kept = [id for [id] in disk.sql("SELECT id FROM gateway_calls ORDER BY seq")]
        assert oldest == anonymous.headers["x-call-id"]
        assert 40 < len(kept) < 200
        assert kept == [response.headers["x-call-id"] for response in responses[-len(kept) :]]
        recorded = disk.sql("SELECT detail FROM gateway_changes WHERE action = 'log.prune'")
        assert sum(json.loads(detail)["rows"] for [detail] in recorded) == 240 - len(kept)
        assert disk.sql("SELECT count(*) FROM workshop_notes") == [[120]]
        assert gateway.output.count("oldest rows are being deleted") == 1


@needs_mount
def test_the_reserve_keeps_calls_and_commands_working_when_the_disk_is_taken(new_gateway):
    gateway = new_gateway(WORKSHOP, start=False)
    with small_disk(gateway, 40 * MIB) as disk:
        agent = gateway.cli("agent", "create", "a", "--allow", "*")
        gateway.start()
        reserve = disk.folder / "gateway.db-reserve"

        def has_reserve():
            return reserve.exists() and reserve.stat().st_size == 8 * MIB

        assert not reserve.exists()  # the database is still small
        for _ in range(20):
            large_call(gateway, agent["key"])
        eventually(has_reserve)
        disk.fill()
        assert all(is_logged(large_call(gateway, agent["key"])) for _ in range(3))
        assert not reserve.exists()
        assert disk.sql("SELECT count(*) FROM gateway_calls") == [[23]]
        assert gateway.output.count("gateway.db is full") == 1

        disk.free()
        eventually(has_reserve)
        assert gateway.output.count("has room again") == 1

        gateway.stop()
        disk.fill()
        gateway.cli("key", "revoke", agent["key_id"])


@needs_mount
def test_other_data_is_refused_first_and_never_displaces_the_log(new_gateway):
    gateway = new_gateway(UNLIMITED + WORKSHOP, start=False)
    with small_disk(gateway, 30 * MIB) as disk:
        key = gateway.cli("agent", "create", "a", "--allow", "*")["key"]
        gateway.start()
        responses = []

        def call_until(is_last, call):
            for _ in range(200):
                responses.append(call())
                if is_last(responses[-1]):
                    return responses[-1]
            raise AssertionError("the disk did not fill")

        def store():
            return post_call(gateway, "vault", "note", {"text": "n" * MIB}, key=key)

        assert_refused_for_the_disk(call_until(lambda r: not r.is_success, store))
        stored = len(responses) - 1
        assert is_logged(echo(gateway))

        pending = call_until(lambda r: not is_logged(r), lambda: large_call(gateway, key))
        assert pending.headers["x-call-logged"] == "pending"
        assert_refused_for_the_disk(echo(gateway))
        assert gateway.http.get("/ready").json()["reason"] == NOT_READY

        disk.resize(60 * MIB)
        eventually(lambda: gateway.http.get("/ready").is_success)
        logged = {id for [id] in disk.sql("SELECT id FROM gateway_calls")}
        assert {response.headers["x-call-id"] for response in responses} <= logged
        assert store().is_success
        assert disk.sql("SELECT count(*) FROM workshop_notes") == [[stored + 1]]
        assert gateway.output.count("cannot be written (the disk is full)") == 1
        assert "Traceback" not in gateway.output


def test_postgresql_with_a_full_disk_is_reported_by_its_cause(new_gateway):
    gateway = new_gateway(UNLIMITED + WORKSHOP, dialect="postgresql")
    gateway.sql(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE disk_full USING MESSAGE = 'could not extend file'; END $$"
    )

    def fill(table):
        gateway.sql(f"CREATE TRIGGER no_room BEFORE INSERT ON {table} EXECUTE FUNCTION no_room()")

    fill("workshop_notes")
    refused = post_call(gateway, "workshop", "note", {"text": "lost"})
    assert_refused_for_the_disk(refused)
    assert "the disk is full" in row_of(gateway, refused)["reason"]

    fill("gateway_calls")
    pending = echo(gateway)
    assert_refused_for_the_disk(echo(gateway))
    assert gateway.http.get("/ready").json()["reason"] == NOT_READY

    gateway.sql("DROP FUNCTION no_room CASCADE")
    eventually(lambda: gateway.http.get("/ready").is_success)
    assert row_of(gateway, pending)["outcome"] == "ok"
    assert gateway.output.count("cannot be written (the disk is full)") == 1
    assert "Traceback" not in gateway.output
