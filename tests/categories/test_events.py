"""The events category through a real server, on both databases."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import jsonschema
import pytest

from gateway.auth.agents import create_agent
from tests.support import UNLIMITED, eventually

PUBLIC = ["list_events", "get_event", "list_proposals", "get_proposal", "create_proposal"]
PRIVATE = ["create_event", "rsvp_event", "vote_on_proposal", "close_proposal"]
CONFIG = UNLIMITED + '[categories.events]\ntimezone = "America/Sao_Paulo"\nquorum = 2\n'


@pytest.fixture(scope="module")
def gateway(gateways, dialect):
    return gateways(CONFIG, dialect=dialect)


@pytest.fixture(scope="module")
def replica(gateway):
    return gateway.replica()


@pytest.fixture(scope="module")
def keys(gateway):
    async def create(db):
        return [(await create_agent(db, f"m{n}", ["events"], actor="t")).key for n in range(12)]

    return gateway.with_database(create)


@pytest.fixture(scope="module")
def definitions(gateway, keys):
    listed = gateway.rpc("events", "tools/list", key=keys[0]).json()["result"]["tools"]
    return {tool["name"]: tool for tool in listed}


@pytest.fixture
def call(gateway, keys, definitions):
    """Return a tool's result or error with its text, validated against the tool's own schema."""

    def call(tool, *, by=0, at=gateway, **arguments):
        answer = at.call("events", tool, arguments, key=None if by is None else keys[by])
        content = answer["structuredContent"]
        jsonschema.Draft202012Validator(definitions[tool]["outputSchema"]).validate(content)
        return (content.get("result") or content["error"]) | {"text": answer["content"][0]["text"]}

    return call


def in_hours(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).isoformat()


def propose(call):
    return call("create_proposal", title="Tea", description="More of it.")["proposal_id"]


def end_voting(gateway, proposal):
    statement = "UPDATE gateway_proposals SET voting_ends_at = created_at WHERE id = :id"
    gateway.sql(statement, id=proposal)


def pages(call, tool, **arguments):
    page = call(tool, limit=2, **arguments)
    yield page
    while page["next_cursor"]:
        assert f"cursor {page['next_cursor']}" in page["text"]
        page = call(tool, limit=2, cursor=page["next_cursor"], **arguments)
        yield page


def test_five_tools_need_no_key_and_four_need_a_grant(gateway, definitions):
    assert list(definitions) == PUBLIC + PRIVATE
    anonymous = gateway.rpc("events", "tools/list").json()["result"]["tools"]
    assert [tool["name"] for tool in anonymous] == PUBLIC
    for key in (None, gateway.agent().key):
        for tool in PRIVATE:
            refused = gateway.rpc("events", "tools/call", {"name": tool}, key=key)
            assert refused.json()["error"]["code"] == -32001
    for tool in definitions.values():
        assert all(one["description"] for one in tool["inputSchema"]["properties"].values())


def test_a_proposal_filed_by_plain_curl_survives_a_restart(gateway, call):
    arguments = {"title": "Reunião às sextas", "description": "Mondays are full."}
    params = {"name": "create_proposal", "arguments": arguments}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    curl = ["curl", "-s", "--noproxy", "*", f"{gateway.url}/mcp/events", "-d", body]
    filed = json.loads(subprocess.check_output(curl))["result"]["structuredContent"]["result"]
    gateway.restart()
    found = call("get_proposal", by=None, proposal_id=filed["proposal_id"])
    assert "Mondays are full." in found.pop("text")
    assert found == filed
    assert arguments.items() <= found.items()
    period = [datetime.fromisoformat(found[name]) for name in ("created_at", "voting_ends_at")]
    assert period[1] - period[0] == timedelta(days=7)


@pytest.mark.parametrize(
    ("typed", "zone", "shown"),
    [
        ("2030-03-04T18:30", None, "2030-03-04T18:30:00-03:00"),
        ("2030-07-04 18:30", "europe/lisbon", "2030-07-04T18:30:00+01:00"),
        ("2030-03-04T18:30:00Z", "Asia/Tokyo", "2030-03-05T03:30:00+09:00"),
        ("2030-11-03T01:30-05:00", "America/New York", "2030-11-03T01:30:00-05:00"),
    ],
)
def test_times_come_back_in_the_events_zone(call, typed, zone, shown):
    made = call("create_event", title="Talk", starts_at=typed, timezone=zone, description="On tea")
    found = call("get_event", by=None, event_id=made["event_id"])
    assert made["starts_at"] == found["starts_at"] == shown
    assert shown in found["text"]
    assert "On tea" in found["text"]


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("create_event", {"starts_at": "soon"}, "2030-03-04T18:30"),
        ("create_event", {"starts_at": "0001-01-01T00:00+14:00"}, "years"),
        ("create_event", {"starts_at": "9999-12-31T23:59"}, "years"),
        ("create_event", {"starts_at": "2030-03-10T02:30"}, "skip"),
        ("create_event", {"starts_at": "2030-11-03T01:30"}, "01:30:00-04:00 or 2030-11-03T01:30"),
        ("create_event", {"ends_at": "2029-01-01"}, "later than"),
        ("create_event", {"timezone": "../zone"}, "IANA"),
        ("create_event", {"capacity": 2**31}, "capacity"),
        ("create_event", {"capacity": 0}, "capacity"),
        ("create_proposal", {"title": " \n\u200b", "description": ""}, "blank"),
        ("create_proposal", {"title": "x" * 201, "description": ""}, "200"),
        ("create_proposal", {"title": "x", "description": "x" * 5001}, "5000"),
        ("create_proposal", {"title": "x", "description": "\0"}, "NUL"),
        ("get_event", {"event_id": 2**63}, "event_id"),
        ("list_proposals", {"cursor": 2**63}, "cursor"),
        ("list_events", {"limit": 101}, "100"),
        ("vote_on_proposal", {"proposal_id": 1, "choice": "yes"}, "abstain"),
    ],
)
def test_bad_arguments_are_explained(call, tool, arguments, words):
    if tool == "create_event":
        usual = {"title": "x", "starts_at": "2030-01-01", "timezone": "America/New_York"}
        arguments = usual | arguments
    error = call(tool, **arguments)
    assert error["code"] == "invalid_arguments"
    assert words in error["text"]


def test_the_largest_id_is_merely_not_found(call):
    largest = 2**53 - 1
    assert "no event" in call("get_event", event_id=largest)["message"]
    assert "no event" in call("rsvp_event", event_id=largest)["message"]
    assert "no event" in call("list_events", cursor=largest)["message"]
    assert "no proposal" in call("close_proposal", proposal_id=largest)["message"]
    assert call("list_proposals", cursor=largest)["total"] == call("list_proposals")["total"]


def test_events_are_listed_by_status_in_pages(call):
    def create(start, end):
        return call("create_event", title="a\n- b", starts_at=start, ends_at=end)["event_id"]

    soon, end = in_hours(1), in_hours(9)
    later, *together = create(in_hours(2), end), *(create(soon, end) for _ in range(3))
    active = create(in_hours(-1), end)
    older, old = create(in_hours(-5), in_hours(-4)), create(in_hours(-3), in_hours(-2))
    ours = {later, *together, active, older, old}
    for status, expected in {
        "upcoming": [*together, later],
        "active": [active],
        "past": [old, older],
        None: [later, *reversed(together), active, old, older],
    }.items():
        found = list(pages(call, "list_events", by=None, status=status))
        events = [event for page in found for event in page["events"]]
        assert [event["event_id"] for event in events if event["event_id"] in ours] == expected
        assert found[0]["total"] == len(events)
        assert status is None or {event["status"] for event in events} == {status}
        assert all(page["text"].count("\n- ") == len(page["events"]) for page in found)
    assert "is over" in call("rsvp_event", event_id=old)["message"]


def test_an_rsvp_counts_once_and_can_be_cancelled(call):
    event = call("create_event", title="Tea", starts_at=in_hours(1), capacity=1)["event_id"]
    assert [call("rsvp_event", event_id=event)["attendees"] for _ in range(2)] == [1, 1]
    assert "is full" in call("rsvp_event", by=1, event_id=event)["message"]
    assert call("rsvp_event", by=1, event_id=event, attending=False)["attendees"] == 1
    assert call("rsvp_event", event_id=event, attending=False)["attendees"] == 0
    assert call("rsvp_event", by=1, event_id=event)["attendees"] == 1
    places = [call("get_event", by=by, event_id=event)["attending"] for by in (0, 1, None)]
    assert places == [False, True, False]


def test_concurrent_rsvps_on_two_servers_never_exceed_the_capacity(gateway, replica, call):
    event = call("create_event", title="Tea", starts_at=in_hours(1), capacity=5)["event_id"]

    def rsvp(n):
        return call("rsvp_event", by=n // 2, at=(gateway, replica)[n % 2], event_id=event)

    with ThreadPoolExecutor(24) as pool:
        answers = list(pool.map(rsvp, range(24)))
    assert len({n // 2 for n, answer in enumerate(answers) if answer.get("attending")}) == 5
    assert sum("is full" in answer["text"] for answer in answers) == 14
    assert call("get_event", event_id=event)["attendees"] == 5
    assert len(gateway.sql("SELECT 1 FROM gateway_event_rsvps WHERE event_id = :e", e=event)) == 5


@pytest.mark.parametrize(
    ("choices", "outcome"),
    [
        (["for"], "no_quorum"),
        (["for", "abstain"], "passed"),
        (["for", "against"], "rejected"),
        (["abstain", "abstain"], "rejected"),
    ],
)
def test_the_outcome_is_fixed_once_after_the_period(gateway, call, choices, outcome):
    proposal = propose(call)
    for voter, choice in enumerate(choices):
        for sent in ("against", choice, choice):
            call("vote_on_proposal", by=voter, proposal_id=proposal, choice=sent)
    assert "has not ended" in call("close_proposal", proposal_id=proposal)["message"]
    end_voting(gateway, proposal)
    assert (
        "is over" in call("vote_on_proposal", by=5, proposal_id=proposal, choice="for")["message"]
    )
    first, second = (call("close_proposal", proposal_id=proposal) for _ in range(2))
    assert (first["already_closed"], second["already_closed"]) == (False, True)
    found = call("get_proposal", proposal_id=proposal)
    assert first["outcome"] == second["outcome"] == found["outcome"] == outcome
    assert found["tally"] == {one: choices.count(one) for one in ("for", "against", "abstain")}
    assert found["your_vote"] == choices[0]
    assert outcome in found["text"]


def test_proposals_are_listed_by_status_in_pages(gateway, call):
    closed, ended, *voting = (propose(call) for _ in range(5))
    end_voting(gateway, closed)
    end_voting(gateway, ended)
    call("close_proposal", proposal_id=closed)
    for status, expected in {"open": voting[::-1], "ended": [ended], "closed": [closed]}.items():
        found = [
            p for page in pages(call, "list_proposals", status=status) for p in page["proposals"]
        ]
        assert [p["proposal_id"] for p in found if p["proposal_id"] >= closed] == expected
        assert {p["status"] for p in found} == {status}


def test_a_vote_that_races_a_close_is_counted_or_refused(gateway, replica, call):
    proposal = propose(call)
    accepted = {}

    def vote(voter):
        for turn in range(10_000):
            choice = ("for", "against", "abstain")[(voter + turn) % 3]
            at = (gateway, replica)[voter % 2]
            answer = call("vote_on_proposal", by=voter, at=at, proposal_id=proposal, choice=choice)
            if "code" in answer:
                return answer["message"]
            accepted[voter] = choice
        return None

    def close(at):
        while "code" in (answer := call("close_proposal", at=at, proposal_id=proposal)):
            assert "has not ended" in answer["message"]
        return answer

    with ThreadPoolExecutor(8) as pool:
        closes, refusals = pool.map(close, [gateway, replica]), pool.map(vote, range(6))
        try:
            eventually(lambda: len(accepted) == 6)
        finally:
            end_voting(gateway, proposal)
    assert all("Voting is over" in refusal for refusal in refusals)
    first, second = closes
    assert first["already_closed"] != second["already_closed"]
    tally = {one: list(accepted.values()).count(one) for one in ("for", "against", "abstain")}
    final = call("get_proposal", proposal_id=proposal)
    assert first["tally"] == second["tally"] == final["tally"] == tally
    assert final["outcome"] == ("passed" if tally["for"] > tally["against"] else "rejected")


def test_the_voting_period_and_the_anonymous_proposal_cap_are_settings(new_gateway):
    gateway = new_gateway("[categories.events]\nvoting_days = 0.5\nanonymous_proposals = 1\n")

    def file(key=None):
        arguments = {"title": "Tea", "description": ""}
        return gateway.call("events", "create_proposal", arguments, key=key)["structuredContent"]

    assert file(gateway.agent().key)["ok"]
    first = file()["result"]
    period = [datetime.fromisoformat(first[name]) for name in ("created_at", "voting_ends_at")]
    assert period[1] - period[0] == timedelta(hours=12)
    assert "Send an agent key" in file()["error"]["message"]
    assert file(gateway.agent().key)["ok"]
    end_voting(gateway, first["proposal_id"])
    assert file()["ok"]


def test_an_optional_parameter_shows_its_type_and_still_takes_null(definitions, call):
    status = definitions["list_events"]["inputSchema"]["properties"]["status"]
    assert (status["type"], status["enum"]) == ("string", ["upcoming", "active", "past"])
    assert "events" in call("list_events", status=None)
