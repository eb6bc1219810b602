"""What the commands print, for people and for programs."""

import csv
import io
import json
import shlex
import signal
import subprocess
import sys

import click
import pytest

from gateway.cli.main import main
from tests.support.commands import command, fails, succeeds
from tests.support.workshop import echo, message, post_call


def leaf_commands(group=main):
    context = click.Context(group)
    for name in group.list_commands(context):
        found = group.get_command(context, name)
        yield from leaf_commands(found) if isinstance(found, click.Group) else [found]


def test_every_command_has_help_and_takes_json():
    for leaf in leaf_commands():
        assert leaf.help, leaf.name
        assert any("--json" in parameter.opts for parameter in leaf.params), leaf.name


def test_commands_that_need_no_catalog_do_not_import_it():
    modules = ", ".join(f"gateway.cli.{name}" for name in ("admins", "approvals", "calls", "keys"))
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "gateway.admin.approvals" in loaded
    assert "gateway.catalog" not in loaded


@pytest.mark.parametrize("group", ["agent", "key", "grant", "calls", "changes"])
def test_lists_work_on_a_fresh_database_with_no_server(new_gateway, group):
    gateway = new_gateway(start=False)
    assert succeeds(gateway, group, "list") == []
    assert command(gateway, group, "list").stdout.startswith("No ")


def test_agent_create_prints_what_is_ready_to_paste(workshop):
    replica = workshop.replica(start=False)
    replica.env["PORT"] = workshop.url.rpartition(":")[2]
    printed = command(replica, "agent", "create", "paster", "--allow", "vault").stdout
    curl, url, _, header, _, body = shlex.split(printed[printed.index("curl") :].splitlines()[0])
    name, value = header.split(": ")
    key = value.removeprefix("Bearer ")
    assert (url, name) == (f"{workshop.url}/mcp/vault?refusals=result", "Authorization")
    assert curl == "curl"
    assert workshop.http.post(url, headers={name: value}, content=body).json()["result"]["tools"]
    assert json.loads(printed[printed.index("{\n") :]) == {
        "mcpServers": {"vault": {"type": "http", "url": url, "headers": {name: f"Bearer {key}"}}}
    }
    details = succeeds(workshop, "agent", "show", "paster")
    assert [grant["pattern"] for grant in details["grants"]] == ["vault"]
    shown = command(workshop, "agent", "show", "paster").stdout
    assert details["keys"][0]["key_id"] in shown
    assert key not in shown


def test_an_agent_with_several_categories_gets_one_server_to_paste(workshop):
    replica = workshop.replica(start=False)
    replica.env["PORT"] = workshop.url.rpartition(":")[2]
    grants = ("--allow", "vault/echo", "--allow", "analytics")
    printed = command(replica, "agent", "create", "several", *grants).stdout
    [server] = json.loads(printed[printed.index("{\n") :])["mcpServers"].values()
    assert server["url"] == f"{workshop.url}/mcp?refusals=result"
    listed = workshop.rpc("", "tools/list", headers=server["headers"]).json()["result"]["tools"]
    assert "vault__echo" in [tool["name"] for tool in listed]


@pytest.fixture(scope="module")
def idle(gateways):
    gateway = gateways(start=False)
    gateway.agent("vault", name="reporter")
    return gateway


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("agent create reporter", "already exists"),
        ("agent create 'two words'", "cannot be a name"),
        ("agent create new --allow a,b", "is not a pattern"),
        ("agent show reportr", "Did you mean 'reporter'?"),
        ("agent disable '\x1b[2J'", "no agent named '\\x1b[2J'"),
        ("key create nobody", "no agent named 'nobody'"),
        ("key create reporter --expires 0", "more than zero"),
        ("key revoke key_0", "no such key 'key_0'"),
        ("key revoke gwk_mistyped", "no such key. See"),
        ("grant add nobody vault", "no agent named 'nobody'"),
        ("grant remove reporter other", "Its grants: allow vault."),
        ("calls show 17", "no call '17'"),
        ("calls list --outcome okay", "Did you mean 'ok'?"),
    ],
)
def test_a_failure_is_one_line_and_changes_nothing(idle, line, expected):
    assert expected in fails(idle, *shlex.split(line), "--json")
    assert len(succeeds(idle, "changes", "list")) == 3


@pytest.mark.parametrize(
    ("line", "expected"),
    [("calls list --since yesterday", "Write it like 90s"), ("agnet list", "'agent'")],
)
def test_a_usage_error_says_what_to_type(idle, line, expected):
    done = command(idle, *line.split())
    assert done.exit_code == 2
    assert expected in done.stderr


def test_calls_are_listed_newest_first_and_filtered(workshop):
    agent = workshop.agent("vault")
    ids = [
        post_call(workshop, category, tool, key=agent.key).headers["x-call-id"]
        for category, tool in [("vault", "greet"), ("vault", "echo"), ("cellar", "greet")]
    ]

    def listed(*flags):
        found = succeeds(workshop, "calls", "list", "--agent", agent.name, *flags)
        return [ids.index(call["id"]) for call in found]

    assert listed("--since", "1h") == [2, 1, 0]
    assert listed("--since", "0") == []
    assert listed("--limit", 1) == [2]
    assert listed("--category", "vault") == [1, 0]
    assert listed("--tool", "greet") == [2, 0]
    assert listed("--tool", "vault/greet") == [0]
    assert listed("--outcome", "ok") == [0]
    assert succeeds(workshop, "calls", "show", ids[0])["tool"] == "greet"


def test_a_callers_text_is_escaped_for_terminals_and_spreadsheets(workshop):
    agent = workshop.agent("vault")
    names = ["=1+1", " @x", "\x1b[2J\x9b\n[bold]"]
    for name in names:
        response = post_call(workshop, "vault", name, {"text": name}, key=agent.key)
    agent_filter = "--agent", agent.name
    for args in (
        ["list", *agent_filter],
        ["list", *agent_filter, "--json"],
        ["show", response.headers["x-call-id"]],
        ["export", *agent_filter],
    ):
        printed = command(workshop, "calls", *args).stdout
        assert "[bold]" in printed
        assert printed.replace("\n", "").isprintable()
    assert [call["tool"] for call in succeeds(workshop, "calls", "export", *agent_filter)] == names
    table = command(workshop, "calls", "export", *agent_filter, "--format", "csv").stdout
    cells = [row["tool"] for row in csv.DictReader(io.StringIO(table))]
    assert cells == ["'=1+1", "' @x", "\\x1b[2J\\x9b\\n[bold]"]


def test_export_writes_each_call_once_across_pages(workshop):
    agent = workshop.agent()
    for start in (0, 70, 140):
        batch = [message("echo", {"text": str(n)}, id=n) for n in range(start, start + 70)]
        workshop.http.post("/mcp/workshop", json=batch, headers={"X-Agent-Key": agent.key})
    lines = command(workshop, "calls", "export", "--agent", agent.name).stdout.splitlines()
    assert [int(json.loads(line)["arguments"]["text"]) for line in lines] == list(range(210))


def test_tail_prints_new_calls_until_it_is_interrupted(workshop):
    agent = workshop.agent()
    echo(workshop, key=agent.key)
    args = [*workshop.command, "calls", "tail", "--agent", agent.name, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(args, env=workshop.env, text=True, **pipes) as tail:
        try:
            assert tail.stderr.readline().startswith("Waiting")
            echo(workshop)
            call_id = echo(workshop, key=agent.key).headers["x-call-id"]
            assert json.loads(tail.stdout.readline())["id"] == call_id
            tail.send_signal(signal.SIGINT)
            assert tail.communicate(timeout=20) == ("", "")
            assert tail.returncode == 0
        finally:
            tail.kill()
