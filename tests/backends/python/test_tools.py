"""Python tools from a caller's side: arguments, results, progress and failures."""

from contextlib import ExitStack

import jsonschema
import pytest

from tests.support import MODERN, UNLIMITED, eventually
from tests.support.commands import succeeds
from tests.support.workshop import WORKSHOP, echo, error_code, rows, streamed_call


def value(result):
    return result["structuredContent"]["result"]


def test_schemas_come_from_types_and_docstrings(workshop):
    tools = workshop.rpc("workshop", "tools/list").json()["result"]["tools"]
    [move] = [tool for tool in tools if tool["name"] == "move"]
    assert move["description"] == "Move a point."
    assert move["annotations"] == {"readOnlyHint": True}
    schema = move["inputSchema"]
    assert schema["required"] == ["point"]
    steps = {"type": "integer", "default": 1, "description": "How far."}
    assert schema["properties"]["steps"] == steps
    assert schema["properties"]["schema"]["enum"] == ["up", "right"]
    moved = workshop.call("workshop", "move", {"point": {"x": 1}, "steps": "2", "schema": "up"})
    assert moved["content"] == [{"type": "text", "text": "Moved."}]
    assert value(moved) == {"x": 1, "y": 2}
    for result in (moved, workshop.call("workshop", "move")):
        jsonschema.validate(result["structuredContent"], move["outputSchema"])


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({}, "'point' is required: add it as an object."),
        ({"point": {"x": "far"}}, "'point.x': Input should be a valid integer"),
        ({"point": {"x": True}}, "'point' got an object that does not fit"),
        ({"point": {"x": 1}, "step": 1}, "'step' is not a parameter. Did you mean 'steps'?"),
        ({"point": {"x": 1}, "steps": True}, "'steps' got a boolean that does not fit"),
        ({"point": {"x": 1}, "steps": 1.5}, "send an integer"),
        ({"point": {"x": 1}, "schema": "down"}, 'send one of "up", "right"'),
    ],
)
def test_argument_errors_say_how_to_fix_them(workshop, arguments, advice):
    result = workshop.call("workshop", "move", arguments)
    assert error_code(result) == "invalid_arguments"
    assert advice in result["content"][0]["text"]


def test_a_tool_gets_its_caller_and_settings_and_neither_can_be_sent(workshop):
    agent = workshop.agent("*")
    assert value(workshop.call("cellar", "greet", key=agent.key)) == f"Hello, {agent.name} (en)"
    headers = {"Accept-Language": "fr, en;q=0.5, pt-PT;q=0.8"}
    response = workshop.rpc(
        "vault", "tools/call", {"name": "greet"}, key=agent.key, headers=headers
    )
    assert value(response.json()["result"]) == f"Welcome, {agent.name} (pt-BR)"
    sent = workshop.call("vault", "greet", {"caller": {"agent": "root"}}, key=agent.key)
    assert error_code(sent) == "invalid_arguments"


@pytest.mark.parametrize("how", ["raise", "exit", "cancel", "wrong_type"])
def test_a_tool_that_crashes_gives_only_its_calls_id(workshop, how):
    params = {"name": "misbehave", "arguments": {"how": how, "password": "hunter2"}}
    response = workshop.rpc("workshop", "tools/call", params)
    result, call_id = response.json()["result"], response.headers["x-call-id"]
    assert error_code(result) == "internal_error"
    assert result["content"][0]["text"].endswith(f"Internal error. The call's id is {call_id}.")
    assert f"failed in call {call_id}\n  Traceback" in workshop.output
    assert "hunter2" not in workshop.output
    assert echo(workshop).is_success


def test_a_tool_that_hangs_times_out(workshop):
    assert error_code(workshop.call("hasty", "misbehave", {"how": "hang"})) == "timeout"


@pytest.mark.parametrize("revision", [MODERN, "2025-06-18"])
def test_progress_precedes_the_answer(workshop, revision):
    with streamed_call(workshop, "workshop", "count", {"to": 3}, revision=revision) as messages:
        *reports, answer = messages
    assert {report["method"] for report in reports} == {"notifications/progress"}
    expected = [{"progressToken": "p", "progress": n, "total": 3} for n in (1, 2, 3)]
    assert [report["params"] for report in reports] == expected
    assert value(answer["result"]) == 3


@pytest.mark.parametrize(("meta", "accept"), [({}, None), ({"progressToken": 1}, "*/*")])
def test_no_stream_unless_the_client_asks_for_one(workshop, meta, accept):
    params = {"name": "count", "arguments": {"to": 3}, "_meta": meta}
    headers = {"Accept": accept} if accept else {}
    response = workshop.rpc("workshop", "tools/call", params, headers=headers)
    assert value(response.json()["result"]) == 3


def test_a_transaction_is_committed_only_if_the_tool_returns(each_workshop):
    gateway = each_workshop
    assert value(gateway.call("workshop", "note", {"text": "tx kept"})) == 7
    assert gateway.call("workshop", "note", {"text": "tx failed", "then": "fail"}) == {
        "content": [{"type": "text", "text": "The tool could not run: Changed my mind."}],
        "isError": True,
        "structuredContent": {
            "ok": False,
            "tool": "note",
            "error": {"code": "tool_error", "message": "Changed my mind."},
        },
    }
    assert (
        error_code(gateway.call("hasty", "note", {"text": "tx late", "then": "hang"})) == "timeout"
    )
    assert error_code(gateway.call("workshop", "note", {"text": "\0"})) == "invalid_arguments"
    notes = value(gateway.call("workshop", "read_notes"))
    assert [note for note in notes if note.startswith("tx ")] == ["tx kept"]


def test_a_tool_that_blocks_delays_only_itself(new_gateway):
    gateway = new_gateway(UNLIMITED + WORKSHOP)
    with ExitStack() as open_calls:
        blocked = [
            open_calls.enter_context(streamed_call(gateway, "workshop", "block")) for _ in range(16)
        ]
        assert value(gateway.call("workshop", "move", {"point": {"x": 0}})) == {"x": 1, "y": 0}
        assert error_code(gateway.call("hasty", "block")) == "timeout"
        gateway.call("workshop", "release")
        assert {value(list(messages)[-1]["result"]) for messages in blocked} == {"released"}


def test_a_modern_client_cancels_by_disconnecting(workshop):
    agent = workshop.agent("vault")
    with streamed_call(workshop, "vault", "block", key=agent.key, revision=MODERN) as messages:
        next(messages)
    [row] = eventually(lambda: rows(workshop, agent=agent.name))
    assert row["outcome"] == "cancelled"


def test_a_revocation_ends_an_open_stream(workshop):
    agent = workshop.agent("vault")
    with streamed_call(workshop, "vault", "block", key=agent.key) as messages:
        succeeds(workshop, "key", "revoke", agent.key_id)
        assert list(messages)[-1]["error"]["code"] == -32001
