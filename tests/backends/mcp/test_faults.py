"""An upstream that is down, slow, flooding or losing sessions affects only its own callers."""

import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import MODERN, UNLIMITED, eventually
from tests.support.messages import final_message
from tests.support.scripted_http import HttpUpstream
from tests.support.system import children_with
from tests.support.upstreams import KINDS, Upstreams, error_code, is_running, report

TRANSPORTS = ["stdio", "json", "stream", "sse"]
SILENT = {"ignore": ["initialize", "server/discover", "ping"]}
FLOOD = "import sys\nwhile True: sys.{}.write({!r} * 1000)"
FLOODERS = {
    "flooding-text": FLOOD.format("stdout", "chatter\n"),
    "flooding-json": FLOOD.format("stdout", '[]\n{"jsonrpc":"2.0","method":"x"}\n'),
    "flooding-stderr": FLOOD.format("stderr", "chatter\n"),
}


@pytest.fixture(scope="module")
def late_port():
    """Reserve a port that refuses connections until a test starts a server on it."""
    with socket.socket() as reservation:
        # Bound but not listening: a server with SO_REUSEADDR can bind it too, but no other
        # process is assigned it as a free port.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory, late_port):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        for kind in KINDS:
            upstreams.add(kind, kind)
        for kind in TRANSPORTS:
            upstreams.add(f"silent-{kind}", kind, SILENT, timeout=0.3)
            upstreams.add(f"slow-{kind}", kind, timeout=1)
            upstreams.add(f"bounded-{kind}", kind, max_answer_bytes=5000, max_calls=2)
        upstreams.add("says-400", "json", {"forgotten": 400})
        upstreams.add("streaming", "json", {"get_stream": True})
        upstreams.add("failing", "json", {"status": 503})
        upstreams.add("web-page", "json", {"status": 200, "body": "<html>"})
        upstreams.add("replaced", "json")
        upstreams.add("crashing", script={"die_on": ["initialize", "server/discover"]})
        upstreams.add("brittle", script={"die_on": ["server/discover"]})
        upstreams.tables["late"] = {"url": f"http://127.0.0.1:{late_port}/mcp"}
        upstreams.tables["missing"] = {"command": "./no-such-program"}
        for name, code in FLOODERS.items():
            upstreams.tables[name] = {"command": sys.executable, "args": ["-c", code], "timeout": 1}
        for table in upstreams.tables.values():
            table["public"] = True
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    gateway = gateways(UNLIMITED + upstreams.config)
    yield gateway
    assert "Traceback" not in gateway.output


def text_of(result):
    return result["content"][0]["text"]


def times_sent(upstreams, name, mark):
    calls = upstreams.received(name, "tools/call")
    return sum(call["params"]["arguments"].get("mark") == mark for call in calls)


def test_start_up_waits_for_no_upstream(new_gateway, tmp_path):
    with Upstreams(tmp_path) as upstreams:
        for kind in ("stdio", "json"):
            upstreams.add(kind, kind, SILENT, timeout=3600)
        gateway = new_gateway(upstreams.config)
        assert gateway.http.get("/ready").status_code == 200
        assert upstreams.journal("stdio", "start") == upstreams.http["json"].seen == []


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing", "command was not found"),
        ("crashing", "exited"),
        ("failing", "HTTP 503"),
        ("web-page", "not MCP"),
    ],
)
def test_a_dead_server_is_unavailable(gateway, name, cause):
    result = gateway.call(name, "act")
    assert (result["isError"], error_code(result)) == (True, "tool_unavailable")
    assert cause in text_of(result)
    assert "structuredContent" not in result
    error = gateway.rpc(name, "tools/list").json()["error"]
    assert error["data"] == {"gateway/error": "tool_unavailable"}
    plain = gateway.http.post(f"/mcp/{name}/tools/call", json={"name": "act"})
    assert (plain.status_code, plain.json()) == (200, result)


@pytest.mark.parametrize("kind", TRANSPORTS)
def test_a_server_that_never_finishes_the_handshake_fails_its_calls(gateway, kind):
    assert error_code(gateway.call(f"silent-{kind}", "act")) in ("timeout", "tool_unavailable")


def test_a_slow_call_times_out_is_cancelled_and_leaves_its_session(gateway, upstreams, tmp_path):
    def check(name):
        before = eventually(lambda: report(gateway, name))
        steps = {"wait_for": str(tmp_path / "gate"), "mark": "slow"}
        assert error_code(gateway.call(name, "act", steps)) == "timeout"
        eventually(lambda: upstreams.received(name, "notifications/cancelled"))
        assert report(gateway, name)["conversation"] == before["conversation"]
        assert times_sent(upstreams, name, "slow") == 1

    with ThreadPoolExecutor() as threads:
        list(threads.map(check, [f"slow-{kind}" for kind in TRANSPORTS]))
    (tmp_path / "gate").touch()


def test_a_child_that_has_hung_is_replaced(gateway):
    hung = report(gateway, "slow-stdio", {"script": {"ignore": ["tools/call", "ping"]}})["pid"]
    assert error_code(gateway.call("slow-stdio", "act")) == "timeout"
    eventually(lambda: not is_running(hung))
    assert eventually(lambda: report(gateway, "slow-stdio"))["calls"] == 1


def test_flooding_servers_leave_the_others_serving(gateway):
    with ThreadPoolExecutor() as threads:
        results = threads.map(lambda name: gateway.call(name, "act"), FLOODERS)
        assert list(map(error_code, results)) == ["timeout"] * 3
    for number in range(20):
        assert text_of(gateway.call("office", "echo", {"text": str(number)})) == str(number)
        report(gateway, "json")
    assert "flooding-stderr stderr: chatter" in gateway.output
    flooders = children_with(gateway.pid, " -c ")
    for flooder in flooders:
        flooder.kill()
    assert len(flooders) >= len(FLOODERS)


def test_a_failing_server_is_retried_with_backoff(gateway, upstreams):
    server, tries = upstreams.http["failing"], []
    while len(tries) < 4:
        before, asked_at = len(server.seen), time.monotonic()
        assert error_code(gateway.call("failing", "act", revision=MODERN)) == "tool_unavailable"
        if len(server.seen) > before:
            tries.append((asked_at, time.monotonic()))
    assert tries[-1][1] - tries[0][0] >= 0.25 + 0.5 + 1


def test_a_server_that_comes_and_goes_is_found_again(gateway, late_port):
    for _ in range(2):
        assert error_code(gateway.call("late", "act")) == "tool_unavailable"
        with HttpUpstream(port=late_port):
            assert eventually(lambda: report(gateway, "late"))["calls"] == 1


def test_a_server_that_is_replaced_by_one_of_the_other_era_is_found_again(gateway, upstreams):
    for era in ("legacy", "modern", "legacy"):
        upstreams.http["replaced"].script["eras"] = [era]
        seen = eventually(lambda: report(gateway, "replaced"), 10)
        assert (seen["conversation"] == "stateless") == (era == "modern")


def test_a_child_that_crashes_on_a_modern_request_is_used_in_the_legacy_era(gateway):
    assert report(gateway, "brittle", revision=MODERN)["calls"] == 1


@pytest.mark.parametrize("name", ["json", "stream", "sse", "says-400"])
def test_an_expired_session_is_renewed_once_and_transparently(gateway, upstreams, name):
    old = report(gateway, name)["conversation"]
    upstreams.http[name].forget_sessions()
    with ThreadPoolExecutor(6) as threads:
        seen = list(threads.map(lambda _: report(gateway, name), range(6)))
    (session,) = upstreams.http[name].sessions.values()
    assert {one["conversation"] for one in seen} == {session.name} != {old}
    assert session.calls == 6


def test_a_session_that_is_only_listened_to_is_renewed_too(gateway, upstreams):
    server = upstreams.http["streaming"]
    old = report(gateway, "streaming")["conversation"]
    eventually(lambda: old in server.streams)
    server.forget_sessions()
    server.end_streams()
    assert old not in eventually(lambda: server.streams, 10)


@pytest.mark.parametrize("kind", KINDS)
def test_a_call_that_is_cut_off_is_not_sent_again(gateway, upstreams, kind):
    report(gateway, kind)  # so that the call meets a connection that is in use
    ending = {"exit": 3} if kind.startswith("stdio") else {"hang_up": True}
    assert error_code(gateway.call(kind, "act", ending | {"mark": "cut"})) == "tool_unavailable"
    report(gateway, kind)
    assert times_sent(upstreams, kind, "cut") == 1


@pytest.mark.parametrize("status", [400, 404, 500, 503])
def test_a_tools_own_error_is_not_taken_for_an_expired_session(gateway, upstreams, status):
    error = {"code": -32000, "message": "Browser session not found"}
    steps = {"status": status, "error": error, "mark": status}
    response = gateway.rpc("json", "tools/call", {"name": "act", "arguments": steps})
    assert final_message(response)["error"] == error
    assert times_sent(upstreams, "json", status) == 1


def test_a_crashed_child_restarts_and_leaves_only_its_logged_stderr(gateway):
    first = report(gateway, "stdio", {"spawn": {}})
    result = gateway.call("stdio", "act", {"stderr": "out of \x1b[31mcheese", "exit": 7})
    assert "exited with status 7" in text_of(result)
    assert report(gateway, "stdio")["pid"] != first["pid"]
    eventually(lambda: not is_running(first["spawn"]))
    eventually(lambda: "stdio stderr: out of " in gateway.output)
    assert "\x1b" not in gateway.output


@pytest.mark.parametrize(
    "stray",
    [
        "Listening on stdio\n\n",
        "no line break: ",
        '{"level": "info"}\n[1]\nnull\n{"jsonrpc": "2.0", "id": \n',
        json.dumps({"jsonrpc": "2.0", "id": 10**9, "result": {}}) + "\r\n",
        '{"jsonrpc": "2.0", "method": "notifications/progress", "params": []}\n',
        '{"jsonrpc": "2.0", "id": [], "method": 1}\n{"jsonrpc": "2.0", "id": {}}\n',
    ],
)
def test_stray_text_on_stdout_is_skipped(gateway, stray):
    pid = report(gateway, "stdio")["pid"]
    assert report(gateway, "stdio", {"stdout": stray})["pid"] == pid


@pytest.mark.parametrize("kind", TRANSPORTS)
def test_ten_megabytes_pass_each_way(gateway, kind):
    text = "0123456789" * 1024 * 1024
    assert report(gateway, kind, {"text": text})["request"]["params"]["arguments"]["text"] == text


@pytest.mark.parametrize("kind", TRANSPORTS)
def test_an_answer_is_bounded(gateway, kind):
    result = gateway.call(f"bounded-{kind}", "act", {"size": 5001})
    assert error_code(result) == "tool_unavailable"
    assert "max_answer_bytes" in text_of(result)
    report(gateway, f"bounded-{kind}", {"size": 2000})


def test_a_lists_pages_are_bounded_together(gateway, upstreams):
    prompts = [{"name": str(number) * 1000} for number in range(9)]
    upstreams.http["bounded-json"].script.update(prompts=prompts, page_size=1)
    error = gateway.rpc("bounded-json", "prompts/list").json()["error"]
    assert "max_answer_bytes" in error["message"]


@pytest.mark.parametrize("kind", ["stdio", "json"])
def test_calls_in_flight_are_bounded_for_each_upstream(gateway, upstreams, kind, tmp_path):
    name, steps = f"bounded-{kind}", {"wait_for": str(tmp_path / "gate"), "mark": "held"}
    with ThreadPoolExecutor() as threads:
        held = []
        for count in (1, 2):
            held.append(threads.submit(report, gateway, name, steps))
            eventually(lambda: times_sent(upstreams, name, "held") == count)  # noqa: B023
        refused = gateway.call(name, "act")
        report(gateway, kind)
        (tmp_path / "gate").touch()
    assert "max_calls" in text_of(refused)
    assert [call.exception() for call in held] == [None, None]
    report(gateway, name)
