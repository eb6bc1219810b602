"""Run every required scenario against the fixture upstream: directly, then through a gateway."""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support import UNLIMITED, Gateway
from tests.support.node import install_node_modules
from tests.support.sdk_server import serving

REQUIRED = {"2025-11-25": 30, "2026-07-28": 37}


def required_scenarios(suite, revision):
    listed = (suite / "requirements" / f"{revision}.yaml").read_text(encoding="utf-8")
    return re.search(r"^server:\n((?:  - .+\n)+)", listed, re.MULTILINE)[1].split()[1::2]


def run_suite(suite, url, revision, folder):
    """Return each scenario's checks. The exit status does not reveal scenarios that never ran."""
    options = ["--url", url, "--requirements", revision, "--output-dir", folder]
    command = ["node", suite / "dist" / "index.js", "server", *options]
    subprocess.run(command, stdout=subprocess.DEVNULL, timeout=300, check=False)
    return {
        re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1]: json.loads(
            path.read_bytes()
        )
        for path in folder.glob("*/checks.json")
    }


def problems_in(checks):
    """Return the failures, including warnings, which are violations of a SHOULD."""
    bad = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
    if not bad and not any(check["status"] == "SUCCESS" for check in checks):
        return ["did not run"]
    return [f"{check['id']}: {check.get('errorMessage')}" for check in bad]


def all_pass(route, suite, url, folder):
    passed = 0
    for revision in REQUIRED:
        results = run_suite(suite, url, revision, folder / route / revision)
        for scenario in required_scenarios(suite, revision):
            problems = problems_in(results.get(scenario, []))
            passed += not problems
            for problem in problems:
                print(f"FAILED {route}, {revision} {scenario}: {problem}")
    print(f"{passed} of {sum(REQUIRED.values())} required scenarios pass {route}", flush=True)
    return passed == sum(REQUIRED.values())


def main():
    suite = install_node_modules() / "@modelcontextprotocol" / "conformance"
    with tempfile.TemporaryDirectory() as name, serving("tests.conformance.upstream") as upstream:
        folder = Path(name)
        config = f'[upstreams.fixture]\nurl = "{upstream}/mcp"\npublic = true\nroots = true\n'
        with closing(Gateway(folder, UNLIMITED + config).start()) as gateway:
            directly = all_pass("directly", suite, f"{upstream}/mcp", folder)
            through = all_pass("through the gateway", suite, f"{gateway.url}/mcp/fixture", folder)
        if not through or "Traceback" in gateway.output:
            sys.exit(gateway.output)
    sys.exit(0 if directly else 1)


if __name__ == "__main__":
    main()
