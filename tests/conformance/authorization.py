"""The suite's scenarios for an authorization server. This module is the person at the browser."""

import json
import subprocess
from contextlib import closing

import httpx2

from tests.support import Gateway, free_port
from tests.support.oauth import OAUTH, OAuthClient, consent_at

SCENARIOS = "authorization-server-metadata-endpoint", "authorization-code-grant"


def run_authorization_scenarios(suite, folder):
    """Return each scenario's checks."""
    folder.mkdir()
    with closing(Gateway(folder, OAUTH).start()) as gateway:
        key = gateway.agent("office").key
        client = OAuthClient(gateway, redirect_uris=["http://127.0.0.1/callback"])
        options = ["--url", gateway.url, "--client-id", client.id, "--port", str(free_port())]
        options += ["--resource", f"{gateway.url}/mcp/office", "--output-dir", folder / "results"]
        command = ["node", suite / "dist" / "index.js", "authorization", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                for line in process.stdout:
                    if line.startswith(f"{gateway.url}/oauth/authorize?"):
                        callback = consent_at(line.strip(), gateway, key).headers["location"]
                        httpx2.get(callback, trust_env=False)
            finally:
                process.kill()
    return {
        scenario: json.loads(path.read_bytes())
        for scenario in SCENARIOS
        for path in folder.glob(f"results/*{scenario}*/checks.json")
    }
