import json
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import ROOT

CONFIG = f"""
[categories.noisy]
path = {json.dumps(str(Path(__file__).with_name("noisy.py")))}
[categories.workshop]
path = {json.dumps(str(ROOT / "tests" / "fixtures" / "workshop.py"))}
"""


class Child:
    """A running `gateway stdio`."""

    def __init__(self, process, errors):
        self.process, self._errors = process, errors

    @property
    def stderr(self):
        return Path(self._errors.name).read_text()

    def send(self, *messages):
        for message in messages:
            line = message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n"
            self.process.stdin.write(line)
        self.process.stdin.flush()

    def receive(self):
        line = self.process.stdout.readline()
        assert line, self.stderr
        return json.loads(line)

    def ask(self, message):
        self.send(message)
        return self.receive()

    def finish(self):
        """End the input, and return what is printed from then on."""
        printed, _ = self.process.communicate(timeout=60)
        assert self.process.returncode == 0, self.stderr
        assert "Traceback" not in self.stderr
        return [json.loads(line) for line in printed.splitlines()]


@pytest.fixture(scope="module")
def gateway(gateways):
    return gateways(CONFIG, start=False)


@pytest.fixture
def stdio(gateway):
    with ExitStack() as cleanup:

        def start(category, key="", *flags, gateway=gateway, stdin=subprocess.PIPE):
            errors = cleanup.enter_context(tempfile.NamedTemporaryFile())
            process = subprocess.Popen(
                [*gateway.command, "stdio", *([category] if category else []), *flags],
                env=gateway.env | {"GATEWAY_AGENT_KEY": key},
                cwd=gateway.folder,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            return Child(process, errors)

        yield start
