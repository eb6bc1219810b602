"""The npm packages pinned in tests/node, and the TypeScript clients among them."""

import hashlib
import json

from filelock import FileLock

from tests.support.system import ROOT, run_checked

FOLDER = ROOT / "tests" / "node"


def install_node_modules():
    """Return node_modules, installing it first if the pins have changed."""
    modules = FOLDER / "node_modules"
    stamp = modules / ".installed"
    pins = (FOLDER / "package.json").read_bytes() + (FOLDER / "package-lock.json").read_bytes()
    digest = hashlib.sha256(pins).hexdigest()
    with FileLock(ROOT / ".tools" / "npm.lock"):
        if not stamp.exists() or stamp.read_text() != digest:
            run_checked("npm", "ci", "--no-audit", "--no-fund", cwd=FOLDER)
            stamp.write_text(digest)
    return modules


def run_typescript_client(url, steps, key=None, package="sdk", mode="auto"):
    """Connect, run each step, and return one result for each.

    A step is a method of the SDK's `Client` and its arguments: `["listTools"]`, or
    `["callTool", {"name": "echo", "arguments": {"text": "hi"}}]`. One that throws gives
    `{"error": {"code", "status", "message"}}`; a failure to connect gives that alone.

    `package` is "sdk" (1.x) or "client" (2.x, whose `mode` is "auto" or "legacy"). A URL that
    ends in /sse gets the HTTP+SSE transport.
    """
    job = {"url": url, "steps": steps, "key": key, "package": package, "mode": mode}
    printed = run_checked("node", FOLDER / "client.js", input=json.dumps(job), encoding="utf-8")
    return json.loads(printed)
