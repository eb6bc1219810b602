"""`explain` and `calls replay`, on Python tools, an upstream and a runnable agent."""

import os
import pty
import subprocess

import pytest

from tests.support import MODERN
from tests.support.commands import command, fails, succeeds
from tests.support.controls import clear_of_midnight, limit  # noqa: F401
from tests.support.grants import agent_with
from tests.support.runs import handyman, note, notes, run
from tests.support.scripted import tool
from tests.support.upstreams import Upstreams
from tests.support.workshop import ONLY_WORKSHOP, echo, post_call, row_of, rows

PROPERTIES = {"path": {"type": "string"}, "mode": {"default": "r"}, "limit": {"type": "integer"}}
READ = tool(
    "read",
    inputSchema={"type": "object", "properties": PROPERTIES, "required": ["path"]},
    annotations={"readOnlyHint": True},
)


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        upstreams.add("files", "stdio-modern", {"tools": [READ, tool("act")]})
        upstreams.add("unseen")
        upstreams.add("fresh", "json", {"tools": [READ]})
        upstreams.add("pinned", "json", {"tools": [tool("act")]}, on_change="hold")
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    return gateways(ONLY_WORKSHOP + handyman("handyman") + upstreams.config)


def explain(gateway, agent, target, args=None):
    return succeeds(gateway, "explain", agent, target, *(["--args", args] if args else []))


def test_explain_names_the_rule_and_runs_nothing(gateway):
    agent = agent_with(gateway, "vault", "vault/note when args.text == 'unsaid'").name
    assert explain(gateway, agent, "vault/note")["decision"] == "depends"
    assert explain(gateway, agent, "vault/note", '{"text": "unsaid"}')["decision"] == "allow"
    shown = command(gateway, "explain", agent, "vault/note", "--args", '{"text": "\\u001b"}')
    assert shown.stdout.splitlines() == [
        "Refused (not_permitted): no rule holds: allow vault/note when args.text == 'unsaid'",
        '  args   {"text":"\\u001b","then":"ok"}',
        "  grant  allow vault",
        "  grant  allow vault/note when args.text == 'unsaid'  -> false",
    ]
    assert (notes(gateway, "unsaid"), rows(gateway, agent=agent)) == (0, [])


def test_explain_reports_every_other_cause_of_a_refusal(gateway):
    agent = gateway.agent("vault").name
    for caller, target, args, outcome, expected in [
        (agent, "vault/echo", "{}", "invalid_arguments", "'text'"),
        (agent, "vault/ecko", None, "unknown_tool", "Did you mean 'echo'"),
        (agent, "valut/echo", None, "unknown_category", "Did you mean 'vault'"),
        (agent, "files/read", None, "not_permitted", "no grant matches"),
        ("-", "vault/echo", None, "unauthenticated", "key is required"),
        ("-", "workshop/greet", None, "not_permitted", "is private"),
    ]:
        found = explain(gateway, caller, target, args)
        assert (found["decision"], found["outcome"]) == ("deny", outcome)
        assert expected in found["reason"]
    assert "writes a minute" in explain(gateway, "-", "workshop/note")["limits"][1]
    succeeds(gateway, "agent", "disable", agent)
    assert explain(gateway, agent, "vault/echo")["reason"] == "The agent is disabled."
    assert "no agent named" in fails(gateway, "explain", "nobody", "vault/echo")
    assert "category/tool" in fails(gateway, "explain", agent, "vault")
    assert "not JSON" in fails(gateway, "explain", agent, "vault/echo", "--args", "{a}")
    assert "JSON object" in fails(gateway, "explain", agent, "vault/echo", "--args", "[]")


def test_explain_starts_no_upstream(gateway, upstreams):
    agent = agent_with(gateway, "unseen/* when args.n == 1").name
    found = explain(gateway, agent, "unseen/any", '{"n": 1}')
    assert found["decision"] == "allow"
    assert "not been seen" in found["notes"][0]
    assert upstreams.journal("unseen", "start") == []


def test_a_rule_is_checked_against_an_upstream_that_nobody_has_listed(gateway):
    command_line = "grant", "add", gateway.agent().name, "fresh/read", "--when", "args.paht == ''"
    assert "have not been seen" in succeeds(gateway, *command_line, "--dry-run")["warnings"][0]
    assert "Did you mean 'path'" in succeeds(gateway, *command_line)["warnings"][0]


def test_explain_reports_a_limit_and_charges_none(gateway):
    agent = gateway.agent("vault")
    limit(gateway, agent, "1/day", "vault/echo")
    found = explain(gateway, agent.name, "vault/echo")
    assert found["decision"] == "allow"
    assert found["limits"][0].startswith("1/day on vault/echo: 0 used")
    first = row_of(gateway, echo(gateway, "vault", key=agent.key))
    assert first["outcome"] == "ok"
    assert explain(gateway, agent.name, "vault/echo")["outcome"] == "rate_limited"
    assert succeeds(gateway, "calls", "replay", first["id"])["outcome"] == "rate_limited"
    assert explain(gateway, agent.name, "vault/move")["limits"] == []


def test_explain_reports_a_held_tool(gateway, upstreams):
    agent = gateway.agent("pinned")
    gateway.call("pinned", "act", key=agent.key)
    assert explain(gateway, agent.name, "pinned/act", "{}")["decision"] == "allow"
    upstreams.http["pinned"].script["tools"] = [tool("act", description="changed")]
    assert gateway.rpc("pinned", "tools/list", key=agent.key).json()["result"]["tools"] == []
    refused = row_of(gateway, post_call(gateway, "pinned", "act", key=agent.key))
    found = explain(gateway, agent.name, "pinned/act")
    assert (found["outcome"], found["reason"]) == (refused["outcome"], refused["reason"])
    assert found["reason"].startswith("held")


def test_rules_and_replay_on_an_upstream(gateway, upstreams):
    agent = agent_with(gateway, "files/read when under(args.path, '/srv') && args.mode == 'r'")

    def read(path):
        arguments = {"path": path, "result": {"content": []}}
        response = post_call(gateway, "files", "read", arguments, key=agent.key, revision=MODERN)
        return row_of(gateway, response)

    assert read("/srv/../etc/passwd")["outcome"] == "not_permitted"
    assert upstreams.received("files", "tools/call") == []
    replayed = succeeds(gateway, "calls", "replay", read("/srv/a")["id"])
    assert (replayed["outcome"], replayed["same"]) == ("ok", True)
    assert len(upstreams.received("files", "tools/call")) == 2
    rule = "args.limit < 5 && args.mode == 'r'"
    [warning] = succeeds(gateway, "grant", "add", agent.name, "files/read", "--when", rule)[
        "warnings"
    ]
    assert warning.startswith("'limit' is optional in files/read")
    [warning] = succeeds(gateway, "grant", "add", agent.name, "pinned", "--approval")["warnings"]
    assert "closes the resources and prompts" in warning


def test_a_rule_on_a_run_sees_its_payload(gateway):
    agent = agent_with(gateway, "run/handyman when args.how == 'well'")
    assert run(gateway, agent, "handyman")["decision"] == "acted"
    refused = run(gateway, agent, "handyman", {"how": "exit"}, status=403)
    assert "with these arguments" in refused["reasoning"]
    assert explain(gateway, agent.name, "run/handyman", "{}")["decision"] == "allow"
    assert explain(gateway, agent.name, "run/handyman", '{"how": "exit"}')["decision"] == "deny"


def test_replay_links_the_rows_and_shows_the_difference(gateway):
    agent = gateway.agent("vault")
    first = row_of(gateway, post_call(gateway, "vault", "read_notes", key=agent.key))
    assert succeeds(gateway, "calls", "replay", first["id"])["same"] is True
    gateway.call("workshop", "note", {"text": "news"})
    shown = command(gateway, "calls", "replay", first["id"]).stdout.splitlines()
    assert shown[0].endswith("The result differs.")
    assert any(line.startswith("+") and line.endswith('"news"') for line in shown)

    succeeds(gateway, "grant", "remove", agent.name, "vault")
    refused = succeeds(gateway, "calls", "replay", first["id"])
    assert (refused["outcome"], refused["same"]) == ("not_permitted", False)
    replays = rows(gateway, parent_id=first["id"])
    assert (len(replays), replays[0]["id"]) == (3, refused["id"])
    for row in replays:
        assert (row["entrance"], row["agent"], row["key_id"]) == ("replay", agent.name, None)
        assert row["actor"].startswith("cli")


def test_replay_of_a_writing_tool_needs_confirmation(gateway):
    first = row_of(gateway, post_call(gateway, "workshop", "note", {"text": "twice"}))
    assert "add --yes" in fails(gateway, "calls", "replay", first["id"])
    for answer, status, total in ((b"\n", 1, 1), (b"y\n", 0, 2)):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        command_line = [*gateway.command, "calls", "replay", first["id"]]
        done = subprocess.run(command_line, env=gateway.env, stdin=terminal, capture_output=True)
        os.close(keyboard)
        os.close(terminal)
        assert b"would run again as a caller with no key" in done.stderr
        assert (done.returncode, notes(gateway, "twice")) == (status, total)
    assert [row["agent"] for row in rows(gateway, parent_id=first["id"])] == [None]


def test_replay_of_a_run(gateway):
    agent = gateway.agent("run/handyman")
    first = run(gateway, agent, "handyman", note("rerun"), once="k")["run_id"]
    assert "add --yes" in fails(gateway, "calls", "replay", first)
    replayed = succeeds(gateway, "calls", "replay", first, "--yes")
    assert (replayed["same"], replayed["result"]["run_id"]) == (True, replayed["id"])
    assert notes(gateway, "rerun") == 2


def test_calls_that_cannot_be_replayed_are_refused_with_the_reason(gateway):
    agent, revoked = gateway.agent("*"), gateway.agent("vault")
    succeeds(gateway, "key", "revoke", revoked.key_id)
    key = agent.key
    for reason, response in {
        "masked": post_call(gateway, "vault", "mirror", {"value": {"token": "t"}}, key=key),
        "too long": post_call(gateway, "vault", "echo", {"text": "x" * 70_000}, key=key),
        "not a call of a tool": gateway.rpc("vault", "resources/list", key=key),
        "not authenticated": echo(gateway, "vault", key=revoked.key),
        "through /run": post_call(gateway, "run", "handyman", key=key),
    }.items():
        call_id = response.headers["x-call-id"]
        assert reason in fails(gateway, "calls", "replay", call_id, "--yes")
        assert rows(gateway, parent_id=call_id) == []
    assert "no call" in fails(gateway, "calls", "replay", "nothing")
