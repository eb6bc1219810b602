"""Clients that send a request, and read its answer late or never."""

import json
import select
import socket
from contextlib import ExitStack
from http.client import HTTPConnection

from tests.support.messages import build_request
from tests.support.system import ROOT

BULK = f"[categories.bulk]\npath = {json.dumps(str(ROOT / 'tests/fixtures/bulk.py'))}\n"


class SlowClients(ExitStack):
    """Connections of one agent to a loopback port. Closing this closes them all."""

    def __init__(self, port, key):
        super().__init__()
        self._port = port
        self._key = key

    def post(self, path, body, headers=()):
        """Send a request, and return its connection with nothing read."""
        connection = HTTPConnection("127.0.0.1", self._port)
        self.callback(connection.close)
        connection.sock = socket.socket()
        connection.sock.settimeout(60)
        # Otherwise the kernel would read megabytes of the answer for the client.
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        connection.sock.connect(("127.0.0.1", self._port))
        connection.request(
            "POST", path, json.dumps(body), {**dict(headers), "X-Agent-Key": self._key}
        )
        return connection

    def call(self, category, tool, arguments, *, revision=None, **params):
        params = {"name": tool, "arguments": arguments, **params}
        return self.post(
            f"/mcp/{category}", *build_request("tools/call", params, revision=revision)
        )


def has_answer(connection, seconds=0):
    """Return whether the answer has begun to arrive."""
    return bool(select.select([connection.sock], [], [], seconds)[0])


def read_json(connection):
    return json.loads(connection.getresponse().read())
