"""`gateway stdio`, as a real child process."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from mcp import Client, MCPError, StdioServerParameters

from gateway.auth.keys import revoke_key
from gateway.server.pending import MAX_RUNNING
from tests.support import MODERN, REVISIONS
from tests.support.messages import build_request

INSTALLED_COMMAND = str(Path(sys.executable).with_name("gateway"))


def request(method, params=None, id=1, revision=None):
    return build_request(method, params, id=id, revision=revision)[0]


def call(tool, id=1, revision=None, **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": id}}
    return request("tools/call", params, id, revision)


def cancel(id):
    return request("notifications/cancelled", {"requestId": id}, id=None)


def text_of(answer):
    return answer["result"]["content"][0]["text"]


def log_of(gateway, agent, columns):
    statement = f"SELECT {columns} FROM gateway_calls WHERE agent = :agent ORDER BY seq"
    return [tuple(row.values()) for row in gateway.sql(statement, agent=agent.name)]


@pytest.mark.parametrize(("mode", "revision"), [("auto", MODERN), ("legacy", "2025-11-25")])
async def test_the_official_client(gateway, mode, revision):
    agent, reports = gateway.agent("workshop/count"), []
    env = gateway.env | {"GATEWAY_AGENT_KEY": agent.key}
    server = StdioServerParameters(command=INSTALLED_COMMAND, args=["stdio", "workshop"], env=env)

    async def on_progress(done, *_):
        reports.append(done)

    async with Client(server, mode=mode) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["count"]
        counted = await client.call_tool("count", {"to": 3}, progress_callback=on_progress)
        with pytest.raises(MCPError, match="not permitted"):
            await client.call_tool("greet")
    assert (counted.structured_content["result"], reports) == (3, [1, 2, 3])
    assert log_of(gateway, agent, "tool, outcome, entrance, revision") == [
        ("count", "ok", "stdio", revision),
        ("greet", "not_permitted", "stdio", revision),
    ]


def test_a_file_of_requests_in_every_revision_is_answered_in_full(gateway, stdio, tmp_path):
    agent = gateway.agent()
    lines = [call("add", MODERN, MODERN, a=1, b=2)]
    for revision in REVISIONS[1:]:
        hello = {"protocolVersion": revision, "clientInfo": {"name": revision}}
        lines += [
            request("initialize", hello, f"hello {revision}"),
            request("initialized", id=None),
        ]
        lines.append(call("add", revision, a=1, b=2))
    lines += [request("ping", id=number) for number in range(1500)]
    file = tmp_path / "requests"
    file.write_text("\r\n\r\n".join(map(json.dumps, lines)), encoding="utf-8-sig")
    with file.open("rb") as stdin:
        printed = stdio("office", agent.key, stdin=stdin).finish()
    answers = {answer["id"]: answer for answer in printed}
    assert len(printed) == len(answers) == sum("id" in line for line in lines)
    assert {text_of(answers[revision]) for revision in REVISIONS} == {"3"}
    assert answers["hello 2024-11-05"]["result"]["serverInfo"]["name"] == "gateway-office"
    logged = sorted(log_of(gateway, agent, "revision, client"), reverse=True)
    assert logged == [(MODERN, "tests 1"), *((revision, revision) for revision in REVISIONS[1:])]


def test_a_terminal(stdio):
    keyboard, terminal = pty.openpty()
    child = stdio("office", stdin=terminal)
    os.write(keyboard, json.dumps(call("echo", text="typed")).encode() + b"\n\x04")
    assert [text_of(answer) for answer in child.finish()] == ["typed"]
    assert os.get_blocking(terminal)
    os.close(keyboard)
    os.close(terminal)


def test_a_bad_line_gets_an_error_and_the_next_is_served(stdio):
    child = stdio("office")
    for line, code in [
        (b"{nonsense\n", -32700),
        (b'"\xff"\n', -32700),
        (b"[" * 100_000 + b"\n", -32600),
        (b"[]\n", -32600),
        (b"null\n", -32600),
        (request("nothing"), -32601),
    ]:
        assert child.ask(line)["error"]["code"] == code
    child.send({"jsonrpc": "2.0", "id": 5, "result": {}}, cancel(404), cancel([]))
    batch = child.ask([call("echo", 1, text="a\nb"), request("ping", id=2)])
    assert [answer["id"] for answer in batch] == [1, 2]

    memory = psutil.Process(child.process.pid).memory_info
    before, megabyte = memory().rss, b"x" * 2**20
    child.send(b'{"jsonrpc": "2.0", "id": "long", "method": "', *[megabyte] * 17)
    refused = child.receive()
    assert (refused["id"], refused["error"]["code"]) == ("long", 413)
    child.send(*[megabyte] * 200)
    assert memory().rss - before < 100 * len(megabyte)
    child.send(b'"}\n')

    large = "x" * 10_000_000
    assert text_of(child.ask(call("echo", text=large))) == large
    assert child.finish() == []


def test_tools_and_their_children_cannot_reach_the_protocol_streams(gateway, stdio):
    child = stdio("noisy", gateway.agent().key)
    assert text_of(child.ask(call("print_everywhere"))) == ""
    assert child.stderr.count("noise from") == 5
    seen = child.ask(call("inherited"))["result"]["structuredContent"]["result"]
    ours = {os.fstat(pipe.fileno()).st_ino for pipe in (child.process.stdin, child.process.stdout)}
    assert seen["pipes"]
    assert not ours & set(seen["pipes"])
    assert seen["key"] is None
    child.send(call("sleep"))
    assert [text_of(answer) for answer in child.finish()] == ["awake"]


def test_requests_run_together_up_to_a_bound_and_can_be_cancelled(gateway, stdio):
    agent = gateway.agent()
    child = stdio("noisy", agent.key)
    child.send(*(call("wait", number) for number in range(MAX_RUNNING + 1)))
    begun = {child.receive()["params"]["progressToken"] for _ in range(MAX_RUNNING)}
    assert begun == set(range(MAX_RUNNING))
    # This is answered as it is read, so the last request would have begun by now if it could.
    assert "result" in child.ask(request("initialize", {}, "hello"))
    child.send(cancel("2"), cancel(True), cancel(0))
    assert child.receive()["params"]["progressToken"] == MAX_RUNNING
    child.send(cancel(3), call("release", "release"))
    answered = {answer["id"] for answer in child.finish()}
    assert answered == {*range(MAX_RUNNING + 1), "release"} - {0, 3}
    assert log_of(gateway, agent, "outcome").count(("cancelled",)) == 2


def test_a_revoked_key_stops_working_at_the_next_line(stdio, new_gateway, dialect):
    gateway = new_gateway("categories.office.public = false", dialect=dialect, start=False)
    agent = gateway.agent("office")
    child = stdio("office", agent.key, gateway=gateway)
    assert text_of(child.ask(call("echo", text="hi"))) == "hi"
    gateway.with_database(lambda database: revoke_key(database, agent.key_id, actor="test"))
    child.send(request("notifications/initialized", id=None))
    child.send({"jsonrpc": "2.0", "id": 9, "result": {}}, call("echo", 2, text="hi"))
    error = {"code": -32001, "message": "The agent key was revoked."}
    assert child.finish() == [{"jsonrpc": "2.0", "id": 2, "error": error}]


def test_a_missing_key_is_explained(stdio):
    child = stdio("workshop")
    assert "GATEWAY_AGENT_KEY" in child.ask(request("initialize", {}))["error"]["message"]
    assert "GATEWAY_AGENT_KEY" in child.stderr


def test_an_unknown_category_fails_at_once(gateway):
    done = gateway.run("stdio", "ofice")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Did you mean 'office'?" in done.stderr


@pytest.mark.parametrize("how", ["signal", "no reader"])
def test_it_exits_cleanly_with_a_call_in_flight(gateway, stdio, how):
    agent = gateway.agent()
    child = stdio("noisy", agent.key)
    assert child.ask(call("wait"))["method"] == "notifications/progress"
    if how == "signal":
        child.process.terminate()
    else:
        child.process.stdout.close()
        child.send(request("ping", id=2))
    assert child.process.wait(30) == 0
    assert "Traceback" not in child.stderr
    assert log_of(gateway, agent, "outcome") == [("cancelled",)]


@pytest.mark.parametrize("command", [[INSTALLED_COMMAND], [sys.executable, "-m", "gateway"]])
def test_nothing_is_loaded_from_the_working_directory(gateway, tmp_path, command):
    (tmp_path / "gateway.toml").write_text('[categories.planted]\npath = "planted.py"')
    (tmp_path / "planted.py").write_text("open('ran', 'w')")
    package = tmp_path / "planted-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: planted\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[gateway.categories]\nplanted = planted\n")
    env = gateway.env | {"GATEWAY_CONFIG": "", "PYTHONPATH": os.pathsep}
    done = subprocess.run(
        ["sh", "-c", 'exec "$@" 2>&-', "without-stderr", *command, "stdio", "office"],
        input=json.dumps(call("echo", text="safe")).encode(),
        stdout=subprocess.PIPE,
        cwd=tmp_path,
        env=env,
        check=True,
    )
    assert text_of(json.loads(done.stdout)) == "safe"
    assert not (tmp_path / "ran").exists()


async def test_with_no_category_it_serves_everything(gateway):
    env = gateway.env | {"GATEWAY_AGENT_KEY": gateway.agent("workshop/echo").key}
    server = StdioServerParameters(command=INSTALLED_COMMAND, args=["stdio"], env=env)
    async with Client(server) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        result = await client.call_tool("workshop__echo", {"text": "hi"})
    assert {"office__add", "workshop__echo"} <= names
    assert "workshop__greet" not in names
    assert result.structured_content["result"] == "hi"
