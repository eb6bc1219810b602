"""Serve tests/fixtures/workshop.py, and read its responses."""

import json
from contextlib import contextmanager

from gateway.audit.search import CallFilter, get_call, list_calls
from tests.support.messages import build_request
from tests.support.system import ROOT

_PATH = json.dumps(str(ROOT / "tests/fixtures/workshop.py"))

# The same tools four times: public, private, private and unlisted, and public with a short timeout.
WORKSHOP = f"""
[categories.workshop]
path = {_PATH}
public = true

[categories.vault]
path = {_PATH}
greeting = "Welcome"

[categories.cellar]
path = {_PATH}
listed = false

[categories.hasty]
path = {_PATH}
public = true
timeout = 0.3
"""

# Quick to load, for tests that run many commands.
ONLY_WORKSHOP = f"""
[categories]
analytics.enabled = false
blockchain.enabled = false
context.enabled = false
events.enabled = false
office.enabled = false
workshop = {{path = {_PATH}, public = true}}
vault = {{path = {_PATH}}}

[limits]
anonymous_requests_per_second = 1000000
anonymous_writes_per_minute = 1000000
"""


def message(tool, arguments=None, *, id=1):
    return build_request("tools/call", {"name": tool, "arguments": arguments or {}}, id=id)[0]


def post_call(gateway, category, tool, arguments=None, **options):
    """Post a tools/call, and return the HTTP response without checking it."""
    params = {"name": tool, "arguments": arguments or {}}
    return gateway.rpc(category, "tools/call", params, **options)


def echo(gateway, category="workshop", **options):
    return post_call(gateway, category, "echo", {"text": "hi"}, **options)


def refusal(response):
    """Return the HTTP status and the JSON-RPC code."""
    return response.status_code, response.json()["error"]["code"]


def error_code(result):
    assert result["isError"] is True
    return result["structuredContent"]["error"]["code"]


def row_of(gateway, response):
    """Return the log's row that a response names."""
    call_id = response.headers["x-call-id"]
    return gateway.with_database(lambda database: get_call(database, call_id))


def rows(gateway, **where):
    return gateway.with_database(lambda db: list_calls(db, CallFilter(**where), limit=100_000))


@contextmanager
def streamed_call(gateway, category, tool, arguments=None, **options):
    """Yield the messages of a call that asks for progress, as they arrive."""
    params = {"name": tool, "arguments": arguments or {}, "_meta": {"progressToken": "p"}}
    body, headers = build_request("tools/call", params, **options)
    with gateway.http.stream("POST", f"/mcp/{category}", json=body, headers=headers) as response:
        assert response.headers["content-type"] == "text/event-stream", response.read()
        yield (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))
