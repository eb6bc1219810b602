"""`gateway upstream list`, and the secrets that neither it nor any error or log may show."""

import json
from itertools import accumulate

import pytest

from gateway.config.load import read_settings
from gateway.errors import OperatorError
from tests.support import MODERN, UNLIMITED, eventually, free_port
from tests.support.admin_api import Api
from tests.support.admins import new_admin, signed_in
from tests.support.scripted import tool
from tests.support.upstreams import Upstreams, error_code, is_running, report

SECRET = "hunter2"  # every secret below contains this
HEADERS = {"Authorization": "Bearer ${TOKEN}", "X-Key": "header-hunter2"}
ARGS = ["--key", "argument-hunter2", "--token=option-hunter2", "pg://me:password-hunter2@db/x"]
ENV = {"KEY": "env-hunter2", "PEM": "first-hunter2\nsecond-hunter2", "AUTH": "Basic ${TOKEN}"}
BANNER = "noise\n" * 300 + "\x1b[31mbad key\x1b[0m env-hunter2 \x1b]0;title\x07<b>"
LAST_LINES = "noise\n" * 19 + "bad key [masked] \\x1b]0;title\\x07<b>"
FAILING = ["refusing", "unreachable", "no-tls", "moved", "doubled", "odd-host", "missing", "dying"]


def with_secrets(url):
    return url.replace("://", "://user:url-hunter2@") + "?key=query-hunter2"


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        upstreams.add("child", script={"tools": [tool("act"), tool("b")]}, args=ARGS, env=ENV)
        upstreams.add("modern", "json-modern", headers=HEADERS)
        upstreams.add("old", "sse")
        upstreams.add("off", enabled=False)
        upstreams.add(
            "dying", script={"die_on": ["initialize"], "banner": BANNER}, args=ARGS, env=ENV
        )
        echoed = '{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"bad header-hunter2"}}'
        upstreams.add("refusing", "json", {"status": 401, "body": echoed}, headers=HEADERS)
        unreachable_url = with_secrets(f"http://127.0.0.1:{free_port()}/path-hunter2")
        upstreams.add("moved", "json", {"redirect": [307, unreachable_url]})
        own = with_secrets(upstreams.http["modern"].url)
        upstreams.tables |= {
            "unreachable": {"url": unreachable_url},
            "no-tls": {"url": own.replace("http:", "https:"), "timeout": 1},
            "doubled": {"url": own, "headers": HEADERS},
            "odd-host": {"url": unreachable_url.replace("@", "\\@")},
            "missing": {"command": "./program-hunter2", "args": ARGS},
        }
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    return gateways(UNLIMITED + upstreams.config, env={"TOKEN": "variable-hunter2"})


@pytest.fixture(scope="module")
def key(gateway):
    return gateway.agent("*").key


def test_no_error_or_log_contains_a_secret(gateway, key):
    for name in FAILING:
        result = gateway.call(name, "act", key=key)
        assert error_code(result) in ("tool_unavailable", "timeout"), name
        assert SECRET not in f"{result} {gateway.rpc(name, 'tools/list', key=key).text}"
    assert SECRET not in gateway.output + str(gateway.sql("SELECT * FROM gateway_calls"))
    assert "Traceback" not in gateway.output


def test_a_childs_arguments_and_environment_are_masked_in_its_output(gateway, key):
    printed = " ".join(
        [*ARGS, *ENV.values(), "option-hunter2 password-hunter2 variable-hunter2 end"]
    )
    report(gateway, "child", {"stderr": printed, "stdout": printed + "\n"}, key=key)
    eventually(lambda: gateway.output.count("[masked] end") == 2)
    assert "child stderr: --key [masked]" in gateway.output
    assert SECRET not in gateway.output


def test_the_list_shows_each_upstreams_state_revision_tools_and_last_error(gateway, upstreams, key):
    serving = {entry["pid"] for entry in upstreams.journal("child", "start")}
    gateway.call("child", "act", {"exit": 5}, key=key)
    stored = "SELECT 1 FROM gateway_upstreams WHERE name = 'child' AND last_error IS NOT NULL"
    eventually(lambda: gateway.sql(stored))
    rows = {row["name"]: row for row in gateway.cli("upstream", "list")}
    fields = ("transport", "state", "revision", "tools_count", "last_error")
    shown = {name: tuple(row[field] for field in fields) for name, row in rows.items()}
    assert list(shown) == list(upstreams.tables)
    assert shown["child"] == ("stdio", "up", "2025-11-25", 2, "exited with status 5")
    assert shown["modern"] == ("http", "up", MODERN, 1, None)
    assert shown["old"] == ("sse", "up", "2025-11-25", 1, None)
    assert shown["off"] == ("stdio", "disabled", None, None, None)
    assert "HTTP 401" in rows["refusing"]["last_error"]
    assert {rows[name]["state"] for name in FAILING} == {"down"}
    assert SECRET not in str(rows)
    probed = {entry["pid"] for entry in upstreams.journal("child", "start")} - serving
    assert probed
    assert not any(map(is_running, probed))
    assert upstreams.journal("off", "start") == []


def test_the_table_needs_no_server_and_contains_no_secret(new_gateway, upstreams):
    gateway = new_gateway(upstreams.config, env={"TOKEN": "variable-hunter2"}, start=False)
    done = gateway.run("upstream", "list")
    assert (done.returncode, done.stderr) == (0, "")
    assert "the connection failed" in done.stdout
    assert "wrote to stderr:\n  noise\n" in done.stdout
    assert SECRET not in done.stdout


def test_a_failed_childs_last_lines_reach_operators_and_no_agent(gateway, key):
    [row] = gateway.cli("upstream", "list", "dying")
    assert (row["name"], row["last_stderr"]) == ("dying", LAST_LINES)
    listed = {one["name"]: one for one in Api(gateway).everything("list_upstreams")}
    assert listed["dying"]["last_stderr"] == LAST_LINES
    with signed_in(gateway, new_admin(gateway).token) as browser:
        assert (
            r"bad key [masked] \x1b]0;title\x07&lt;b&gt;"
            in browser.get("/admin/catalogue/dying").text
        )
    answers = [
        gateway.call("dying", "act", key=key),
        gateway.rpc("dying", "tools/list", key=key).text,
        gateway.http.get("/mcp/dying").text,
    ]
    assert "bad key" not in str(answers)


def test_a_good_check_overrules_a_failure_that_another_process_stored(gateway, key):
    state = "SELECT 1 FROM gateway_upstreams WHERE name = 'modern' AND state = 'up'"
    report(gateway, "modern", key=key)
    with signed_in(gateway, new_admin(gateway).token) as browser:
        for _ in range(2):
            gateway.sql("UPDATE gateway_upstreams SET state = 'down' WHERE name = 'modern'")
            browser.post("/admin/upstreams/modern/check", data={"csrf": browser.csrf})
            eventually(lambda: gateway.sql(state))


def test_few_children_run_at_once_and_only_named_ones_within_the_timeout(new_gateway, tmp_path):
    upstreams, names = Upstreams(tmp_path), [f"child{number}" for number in range(8)]
    for name in names:
        upstreams.add(name, "stdio-modern")
        (tmp_path / f"{name}.journal").symlink_to(tmp_path / "all.journal")
    upstreams.add("hung", script={"ignore": ["server/discover", "initialize"]})
    gateway = new_gateway(upstreams.config, start=False)
    assert [row["state"] for row in gateway.cli("upstream", "list", *names)] == ["up"] * 8
    entries = map(json.loads, (tmp_path / "all.journal").read_text().splitlines())
    steps = [{"start": 1, "end of input": -1}.get(entry["event"], 0) for entry in entries]
    assert 1 <= max(accumulate(steps)) <= 4
    assert upstreams.journal("hung", "start") == []
    [row] = gateway.cli("upstream", "list", "hung", "--timeout", "0.3")
    assert (row["state"], row["last_error"]) == ("down", "did not answer in 0.3 s")
    assert "Did you mean 'hung'?" in gateway.run("upstream", "list", "hunk").stderr


@pytest.mark.parametrize(
    "table",
    [
        'url = "ftp://user:hunter2@127.0.0.1"',
        'url = "http://127.0.0.1"\nheaders = { A = "hunter2\\nB: c" }',
        'command = "x"\nargs = "hunter2"',
        'command = "x"\nenv = { A = hunter2 }',
    ],
)
def test_a_mistake_in_the_file_is_reported_without_its_value(tmp_path, table):
    file = tmp_path / "gateway.toml"
    file.write_text(f"[upstreams.a]\n{table}")
    with pytest.raises(OperatorError) as raised:
        read_settings(file)
    assert SECRET not in str(raised.value)
