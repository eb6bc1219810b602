"""ceo_agent, stored runs, and Idempotency-Key, with two servers on each database."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx2
import pytest
from sqlalchemy import update

from gateway.backends.runs.search import get_run, list_runs
from gateway.clock import utc_now
from gateway.storage.tables import runs
from tests.support import eventually
from tests.support.runs import WORKSHOP, body_for, handyman, note, notes, post_run, run

AGENTS = WORKSHOP + handyman("handyman") + handyman("open", "public = true")


@pytest.fixture(scope="module")
def gateway(gateways, dialect):
    return gateways("[log]\nanonymous_rows = 2\nbody_bytes = 2000\n" + AGENTS, dialect=dialect)


@pytest.fixture(scope="module")
def replica(gateway):
    return gateway.replica()


@pytest.fixture(scope="module")
def run_caller(gateway):
    return gateway.agent("run", "events", name="run_caller")


def stored(gateway, answer):
    return gateway.with_database(lambda db: get_run(db, answer["run_id"]))


def listed(gateway, **where):
    found = gateway.with_database(lambda db: list_runs(db, limit=100, **where))
    return [one["id"] for one in found]


def backdate(gateway, run_id, **ago):
    then = utc_now() - timedelta(**ago)

    async def change(database):
        async with database.engine.begin() as connection:
            await connection.execute(
                update(runs).filter_by(id=run_id).values(time=then, deadline=then)
            )

    gateway.with_database(change)


def propose(gateway, run_caller, *, ended, still_open=0):
    arguments = {"title": "Tea", "description": ""}
    for number in range(ended + still_open):
        gateway.call("events", "create_proposal", arguments, key=run_caller.key)
        if number + 1 == ended:
            gateway.sql("UPDATE gateway_proposals SET voting_ends_at = created_at")


def test_ceo_agent_needs_only_the_callers_grant(gateway, replica, run_caller):
    caller = gateway.agent("run/ceo_agent", name="ceo_agent")
    with ThreadPoolExecutor(2) as pool:
        first = pool.map(
            lambda at: run(at, caller, "ceo_agent", {"any": "data"}), [gateway, replica]
        )
    assert [answer["decision"] for answer in first] == ["skipped", "skipped"]
    propose(gateway, run_caller, ended=2, still_open=1)
    assert run(gateway, caller, "ceo_agent", dry_run=True)["would_act"]
    acted = run(gateway, caller, "ceo_agent")
    assert acted["decision"] == "acted"
    assert [one["outcome"] for one in acted["result"]["closed"]] == ["no_quorum"] * 2
    again = run(gateway, caller, "ceo_agent")
    assert again["decision"] == "skipped"
    assert [one["proposal_id"] for one in again["result"]["open"]] == [3]

    record = gateway.cli("runs", "show", acted["run_id"])
    assert (record["caller"], record["triggered_by"]) == ("ceo_agent", "platform")
    assert all(record[name] == acted[name] for name in ("decision", "reasoning", "result"))
    closes = [call["agent"] for call in record["calls"] if call["tool"] == "close_proposal"]
    assert closes == ["run:ceo_agent"] * 2
    found = gateway.cli(
        "runs", "list", "--agent", "ceo_agent", "--decision", "acted", "--since", "1h"
    )
    assert [one["id"] for one in found] == [acted["run_id"]]


def test_ceo_agents_that_overlap_close_each_proposal_once(gateway, replica, run_caller):
    propose(gateway, run_caller, ended=103)
    few = run(gateway, run_caller, "ceo_agent", {"close_at_most": 2})["result"]
    assert len(few["closed"]) == 2
    with ThreadPoolExecutor(2) as pool:
        both = list(
            pool.map(lambda at: run(at, run_caller, "ceo_agent")["result"], [gateway, replica])
        )
    closed = [one["proposal_id"] for result in both for one in result["closed"]]
    assert len(set(closed)) == len(closed) == few["left_to_close"] > 100


def test_one_key_at_two_servers_acts_once(gateway, replica, run_caller, tmp_path):
    job = note("once") | {"until": str(tmp_path / "go")}
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(
            lambda at: run(at, run_caller, "handyman", job, once="k"), [gateway, replica] * 4
        )
        eventually(lambda: notes(gateway, "once"))
        running = listed(gateway, decision="running")
        (tmp_path / "go").touch()
    first, *others = answers
    assert others == [first] * 7
    assert running == [first["run_id"]]
    reordered = body_for("handyman", dict(reversed(job.items())))
    headers = {"X-Agent-Key": run_caller.key, "Idempotency-Key": "k"}
    repeat = replica.http.post("/run", json=reordered, headers=headers)
    assert (repeat.json(), repeat.headers["Idempotent-Replayed"]) == (first, "true")
    refused = run(gateway, run_caller, "handyman", note("once"), once="k", status=422)
    assert "another body" in refused["reasoning"]
    run(gateway, run_caller, "handyman", job, once="k" * 256, status=422)
    assert notes(gateway, "once") == 1
    assert (
        run(gateway, gateway.agent("run"), "handyman", job, once="k")["run_id"] != first["run_id"]
    )


def test_a_run_whose_worker_was_killed_is_not_run_again(gateway, replica, run_caller, tmp_path):
    body = body_for("handyman", note("killed") | {"until": str(tmp_path / "never")})
    with ThreadPoolExecutor(2) as pool:
        lost = pool.submit(post_run, replica, run_caller, body, once="killed")
        eventually(lambda: notes(gateway, "killed"))
        replica.kill()
        repeat = pool.submit(post_run, gateway, run_caller, body, once="killed")
        [run_id] = listed(gateway, decision="running")
        backdate(gateway, run_id, seconds=1)
    assert isinstance(lost.exception(), httpx2.TransportError)
    answer = repeat.result()
    assert (answer["decision"], answer["run_id"]) == ("failed", run_id)
    assert "interrupted" in answer["reasoning"]
    assert stored(gateway, answer)["reasoning"] == answer["reasoning"]
    assert run_id in listed(gateway, decision="failed")
    assert notes(gateway, "killed") == 1
    replica.start()


def test_a_stored_run_is_masked_and_truncated_but_repeated_in_full(gateway, run_caller):
    job = {"password": "hunter22", "do": ["workshop/echo", {"text": "hunter22" + "x" * 3000}]}
    body = body_for("handyman", job)
    body["context"]["triggered_by"] = "a\0hunter22"
    first, second = (post_run(gateway, run_caller, body, once="secret") for _ in range(2))
    assert first == second
    assert second["result"]["got"] == job["do"][1]["text"]
    record = stored(gateway, first)
    assert all(
        record[f"{name}_{mark}"] for name in ("payload", "result") for mark in ("masked", "cut")
    )
    assert len(record["payload"]) == len(record["result"]) == 2000
    assert "hunter22" not in str(gateway.sql("SELECT * FROM gateway_runs"))


def test_runs_expire_and_anonymous_ones_are_truncated_and_capped(gateway, run_caller):
    old, recent = (run(gateway, run_caller, "handyman", once=once) for once in ("old", "recent"))
    backdate(gateway, old["run_id"], days=31)
    backdate(gateway, recent["run_id"], hours=25)
    job = {"do": ["workshop/echo", {"text": "x" * 5000}]}
    *_, third, fourth = (run(gateway, None, "open", job, once=str(n)) for n in range(4))
    repeat = run(gateway, None, "open", job, once="3")
    assert (repeat["run_id"], repeat["result_cut"]) == (fourth["run_id"], True)
    gateway.restart()
    eventually(lambda: listed(gateway, agent="open") == [fourth["run_id"], third["run_id"]])
    record = stored(gateway, fourth)
    assert len(record["payload"]) == len(record["result"]) == 1024
    made = gateway.sql("SELECT arguments, result FROM gateway_calls WHERE agent = 'run:open'")
    assert [len(body) for call in made for body in call.values()] == [1024] * 4
    assert set(listed(gateway)) & {old["run_id"], recent["run_id"]} == {recent["run_id"]}
    assert run(gateway, run_caller, "handyman", once="recent")["run_id"] != recent["run_id"]


def test_with_no_bodies_only_the_trigger_and_the_decision_are_kept(new_gateway):
    gateway = new_gateway("[log]\nbodies = false\n" + AGENTS)
    run_caller = gateway.agent("run", name="run_caller")
    job = {"do": ["workshop/echo", {"text": "confidential"}]}
    first, second = (run(gateway, run_caller, "handyman", job, once="k") for _ in range(2))
    assert first["result"] == second["result"] == {"got": "confidential"}
    everything = str([gateway.sql(f"SELECT * FROM gateway_{name}") for name in ("runs", "calls")])
    assert "confidential" not in everything
    assert first["reasoning"] not in everything
    for command in (["list"], ["show", first["run_id"]]):
        assert {"platform", "acted", first["run_id"]} <= set(
            gateway.run("runs", *command).stdout.split()
        )
