"""Clients that call through nginx, never retry, and keep a record of every answer."""

import json
import random
import secrets
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException

from tests.support.messages import build_request

# What each kind of client calls.
TOOLS = {
    "write": ("events", "create_proposal"),
    "read": ("events", "list_events"),
    "report": ("analytics", "get_usage"),
    "echo": ("office", "echo"),
    "child": ("child", "act"),
    "large": ("child", "act"),
    "remote": ("remote", "act"),
    "gate": ("gate", "act"),
}
_TIMEOUT_SECONDS = 40


@dataclass
class Call:
    """One call, as its client saw it."""

    kind: str
    key: str = field(repr=False)
    token: str  # in its arguments, and in no other call's
    began: float
    ended: float = 0
    outcome: str = "no answer"  # "ok", a tool's error code, an HTTP status, or "dropped"
    replica: int | None = None
    id: str | None = None
    is_pending: bool = False  # marked as not yet logged


class Clients:
    """Makes calls through nginx and records each in `calls`."""

    def __init__(self, port):
        self._port = port
        self.calls = []

    def since(self, moment):
        return [call for call in self.calls[:] if call.began > moment]

    def call(self, kind, key, *, token=None, arguments=None, disconnect_after=None):
        """Make one call. If `disconnect_after` is given, call it and disconnect without reading."""
        call = Call(kind, key, token or secrets.token_hex(8), time.monotonic())
        category, tool = TOOLS[kind]
        params = {"name": tool, "arguments": arguments or _arguments(call)}
        body, headers = build_request("tools/call", params, key=key, revision="2025-11-25")
        headers["Accept"] = "application/json"
        try:
            with closing(HTTPConnection("127.0.0.1", self._port, _TIMEOUT_SECONDS)) as connection:
                connection.request("POST", f"/mcp/{category}", json.dumps(body), headers)
                if disconnect_after:
                    disconnect_after()
                    call.outcome = "dropped"
                else:
                    _record_response(call, connection.getresponse())
        except (OSError, HTTPException):
            call.outcome = "no answer"
        except (ValueError, LookupError):
            call.outcome = "wrong answer"
        call.ended = time.monotonic()
        self.calls.append(call)
        return call

    @contextmanager
    def calling(self, *kinds_and_keys, pause=0.1):
        """Run one client for each pair. Each waits up to `pause` between its calls."""
        done = threading.Event()

        def keep_calling(kind, key):
            while not done.wait(random.uniform(0, pause)):
                self.call(kind, key)

        threads = [
            threading.Thread(target=keep_calling, args=pair, daemon=True) for pair in kinds_and_keys
        ]
        try:
            for thread in threads:
                thread.start()
            yield
        finally:
            done.set()
        for thread in threads:
            thread.join()


def _arguments(call):
    if call.kind == "write":
        return {"title": call.token, "description": "Written during the fault run."}
    if call.kind in ("read", "report"):
        return {}
    if call.kind == "large":
        return {"size": 1_000_000}
    return {"text": call.token}


def _record_response(call, response):
    text = response.read().decode()
    call.replica = int(response.getheader("X-Replica", ":0").rpartition(":")[2] or 0)
    call.id = response.getheader("X-Call-Id")
    call.is_pending = response.getheader("X-Call-Logged") == "pending"
    if response.status == 503 and not response.getheader("Retry-After"):
        call.outcome = "503 without Retry-After"
    elif response.status != 200:
        call.outcome = str(response.status)
    elif (result := json.loads(text)["result"]).get("isError"):
        own = result.get("structuredContent")
        call.outcome = own["error"]["code"] if own else result["_meta"]["gateway/error"]
    elif call.kind in ("write", "echo", "child", "remote") and call.token not in text:
        call.outcome = "wrong answer"
    else:
        call.outcome = "ok"
