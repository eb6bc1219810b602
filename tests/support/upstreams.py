"""Put scripted servers behind a gateway. `scripted.py` describes the script."""

import json
import sys
from contextlib import ExitStack

import psutil

from tests.support import scripted
from tests.support.scripted_http import HttpUpstream

# Each transport in each era that has it.
KINDS = {
    "stdio": ("stdio", "legacy"),
    "stdio-modern": ("stdio", "modern"),
    "json": ("json", "legacy"),
    "json-modern": ("json", "modern"),
    "stream": ("stream", "legacy"),
    "stream-modern": ("stream", "modern"),
    "sse": ("sse", "legacy"),
}


class Upstreams(ExitStack):
    """Scripted upstreams: `add` each, give `config` to a gateway, and close this after it."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.tables = {}
        self.http = {}

    @property
    def config(self):
        return "".join(
            f"[upstreams.{name}]\n" + "".join(f"{key} = {_toml(v)}\n" for key, v in table.items())
            for name, table in self.tables.items()
        )

    def add(self, name, kind="stdio", script=None, **keys):
        """Add an upstream. `keys` go in its TOML table, and `args` follow the server's own."""
        transport, era = KINDS[kind]
        script = {"eras": [era], **(script or {})}
        if transport == "stdio":
            script["journal"] = str(self.folder / f"{name}.journal")
            args = ["-IS", scripted.__file__, json.dumps(script), *keys.pop("args", ())]
            self.tables[name] = {"command": sys.executable, "args": args, **keys}
        else:
            self.http[name] = self.enter_context(HttpUpstream(transport=transport, **script))
            self.tables[name] = {"url": self.http[name].url, **keys}

    def journal(self, name, event):
        """Return a stdio server's entries for a method, for "start", or for "end of input"."""
        file = self.folder / f"{name}.journal"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def received(self, name, method):
        """Return the messages of one method that a server has received, on any transport."""
        if name in self.http:
            return [seen.message for seen in self.http[name].received(method)]
        return [entry["message"] for entry in self.journal(name, method)]


def report(gateway, name, steps=None, **options):
    """Return what the server saw of a call that must succeed."""
    result = gateway.call(name, "act", steps, **options)
    assert not result.get("isError"), result
    return result["structuredContent"]


def error_code(result):
    """Return the code of the gateway's own error on an upstream's tool, or None."""
    return result.get("_meta", {}).get("gateway/error")


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value)
