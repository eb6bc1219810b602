"""Agents at a URL, mocked by a loopback server whose response each payload chooses."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import free_port
from tests.support.runs import body_for, post_run, run

SECRET = "s3cr3t-of-the-remote"
VALID = {"success": True, "result": {"n": 1}, "decision": "acted", "reasoning": "It was due."}


class Remote(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.headers, body))
        payload = body["context"]["payload"]
        if payload.get("hang"):
            self.server.ending.wait()
        if payload.get("hang") or payload.get("drop"):
            return
        reply = VALID | payload.get("change", {})
        if payload.get("reject"):
            reply |= {"success": False, "decision": "failed"}
            reply["reasoning"] = f"Refused {self.headers['Authorization']}"
        self.send_response(payload.get("status", 200))
        self.send_header("Location", self.path)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(
                (payload.get("text", json.dumps(reply)) * payload.get("times", 1)).encode()
            )

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def remote():
    with ThreadingHTTPServer(("127.0.0.1", 0), Remote) as server:
        server.requests, server.ending = [], threading.Event()
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.ending.set()
        server.shutdown()


@pytest.fixture(scope="module")
def gateway(gateways, remote):
    url = f"http://127.0.0.1:{remote.server_port}/run?k={SECRET}"
    config = f"""
        limits.body_bytes = 10000
        [agents]
        far = {{ url = "{url}", headers.Authorization = "Bearer ${{TOKEN}}", version = "3" }}
        short_timeout = {{ url = "{url}", timeout = 0.3 }}
        dry_runner = {{ url = "{url}", supports_dry_run = true }}
        gone = {{ url = "http://127.0.0.1:{free_port()}/{SECRET}" }}
    """
    return gateways(config, env={"TOKEN": SECRET + "\n"})


@pytest.fixture(scope="module")
def caller(gateway):
    return gateway.agent("run")


def test_it_gets_the_same_body_and_its_own_headers(gateway, remote, caller):
    body = body_for("far", {"big": 2**70}, trace="abc")
    answer = post_run(gateway, caller, body)
    headers, received = remote.requests[-1]
    assert answer == VALID | {"run_id": headers["X-Run-Id"]}
    assert received == body
    assert headers["Authorization"] == f"Bearer {SECRET}"
    assert caller.key not in str(headers)
    listing = gateway.http.get("/run")
    assert {one["name"]: one["version"] for one in listing.json()["agents"]}["far"] == "3"
    assert SECRET not in listing.text


def test_a_caller_with_no_grant_never_reaches_it(gateway, remote):
    before = len(remote.requests)
    run(gateway, None, "far", status=401)
    assert "run/far" in run(gateway, gateway.agent("events"), "far", status=403)["reasoning"]
    assert len(remote.requests) == before


@pytest.mark.parametrize(
    ("agent", "payload", "words"),
    [
        ("far", {"text": "<html>"}, "JSON object"),
        ("far", {"text": "[", "times": 5000}, "JSON object"),
        ("far", {"text": "x", "times": 1_000_000}, "limits.body_bytes"),
        ("far", {"change": {"decision": ["acted"]}}, "'decision'"),
        ("far", {"change": {"success": 1}}, "'success'"),
        ("far", {"change": {"decision": "failed"}}, "'success'"),
        ("far", {"change": {"result": [1]}}, "'result'"),
        ("far", {"change": {"reasoning": None}}, "'reasoning'"),
        ("far", {"status": 500}, "500"),
        ("far", {"status": 307}, "307"),
        ("far", {"status": 401, "reject": True}, "Refused Bearer [masked]"),
        ("far", {"drop": True}, "may have acted"),
        ("short_timeout", {"hang": True}, "0.3 s"),
        ("gone", {}, "agents.gone.url"),
    ],
)
def test_anything_but_a_valid_answer_fails_the_run(gateway, remote, caller, agent, payload, words):
    before = len(remote.requests)
    answer = run(gateway, caller, agent, payload)
    assert answer["decision"] == "failed"
    assert words in answer["reasoning"]
    assert len(remote.requests) <= before + 1
    assert SECRET not in str(answer) + gateway.output


def test_a_dry_run_goes_only_to_an_agent_that_obeys_it(gateway, remote, caller):
    before = len(remote.requests)
    assert "was not called" in run(gateway, caller, "far", dry_run=True)["reasoning"]
    assert len(remote.requests) == before
    run(gateway, caller, "dry_runner", dry_run=True)
    assert remote.requests[-1][1] == body_for("dry_runner", dry_run=True)
