"""gateway import"""

import json
import sys

from tests.support import eventually
from tests.support.commands import succeeds

SERVER = """
import os
from mcp.server.mcpserver import MCPServer

server = MCPServer("here")
server.tool(name="where")(lambda: f"{os.environ['GREETING']} from {os.getcwd()}")
server.run()
"""


def test_a_running_gateway_serves_what_is_imported(new_gateway, tmp_path):
    gateway = new_gateway()
    (tmp_path / "server.py").write_text(SERVER)
    entry = {"command": sys.executable, "args": ["server.py"], "env": {"GREETING": "${HI:-Olá}"}}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": {"My Server": entry}}))
    gateway.cli("import", tmp_path / ".mcp.json")
    eventually(lambda: gateway.http.get("/mcp/My-Server").status_code == 200)
    result = gateway.call("My-Server", "where", key=gateway.agent("My-Server").key)
    assert result["content"][0]["text"] == f"Olá from {tmp_path}"


def test_it_reports_the_result_for_each_server(new_gateway):
    gateway = new_gateway(start=False)
    servers = {
        "events": {"command": sys.executable, "env": {"TOKEN": "hunter2"}},
        "later": {"url": "${NOT_SET}"},
        "odd\x1b[2J": {},
    }
    (gateway.folder / "client.json").write_text(json.dumps({"mcpServers": servers}))
    done = gateway.run("import", "client.json")
    assert done.returncode == 0
    assert done.stdout.splitlines()[:4] == [
        "added     events as events-2",
        "disabled  later: the environment lacks NOT_SET",
        "skipped   odd\\x1b[2J: it has no command, and no url that fits its type",
        f"Wrote {gateway.config_path}.",
    ]
    assert done.stderr.startswith("Warning: events-2: a secret seems to have been copied")
    assert "hunter2" not in done.stdout + done.stderr

    gateway.config_path.write_text('name = "${ONLY_ON_SERVER}"\n' + gateway.config_path.read_text())
    again = gateway.cli("import", "client.json")
    assert [one["status"] for one in again["servers"]] == ["unchanged", "unchanged", "skipped"]
    [warning] = again["warnings"]
    assert "would not start" in warning
    assert "ONLY_ON_SERVER" in warning


def test_it_fails_when_nothing_can_be_imported(new_gateway):
    gateway = new_gateway(start=False)
    (gateway.folder / "client.json").write_text('{"servers": {"one": {}}}')
    done = gateway.run("import", "client.json")
    assert done.returncode == 1
    assert done.stderr == "Error: No server in client.json could be imported.\n"


def test_the_client_can_be_named(new_gateway):
    gateway = new_gateway(start=False)
    file = gateway.folder / "copy.json"
    file.write_text('{"mcpServers": {"slow": {"command": "node", "timeout": 3600}}}')
    succeeds(gateway, "import", file, "--client", "cline")
    assert "timeout = 3600" in gateway.config_path.read_text()
