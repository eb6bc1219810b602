"""The released versions, and running one of them from git history."""

import io
import json
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from importlib.metadata import distributions

from tests.support.system import ROOT, clean_environment, run_checked


@dataclass(frozen=True)
class Release:
    """What a released version promised."""

    commit: str
    schema: str
    files_digest: str  # SHA-256 of its migrations and then its database fixtures
    exports: dict[str, str]  # each public module's `__all__`


RELEASES = {
    "0.1.0": Release(
        commit="ce88a84f3b6b2e1b7462384bd62dee8790ef1e42",
        schema="0013",
        files_digest="2336567c5f9837b7a7510b30ccf4b1abd1e350f85145fb3b4c0c3171409c7c82",
        exports={
            "gateway": "Act Agent BlockingTransaction Caller Category Progress Reply Run Serial "
            "Skip ToolError Transaction Usage UtcDateTime __version__ figures upsert",
            "gateway.commands": "Command Group OperatorError note show transactions warn",
        },
    ),
}

# This runs in the release's source, so these are that release's own test helpers.
_FILL = """
import json, pathlib, sys, tempfile
from contextlib import ExitStack, closing
from tests.support.forked import ForkServer
from tests.support.gateway import Gateway
from tests.support.snapshots import _use_everything
from tests.support.upstreams import Upstreams

with ExitStack() as stack:
    if sys.platform == "linux":
        Gateway.forks = stack.enter_context(closing(ForkServer()))
    folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
    upstreams = stack.enter_context(Upstreams(folder))
    upstreams.add("remote")
    config = "[approvals]\\nwait_seconds = 0\\n" + upstreams.config
    gateway = stack.enter_context(closing(Gateway(folder, config, database_url=sys.argv[1])))
    print(json.dumps(_use_everything(gateway)))
"""
_DESCRIBE = """
import importlib, json, sys
from importlib.metadata import entry_points

groups = ("gateway.categories", "gateway.agents", "gateway.commands")
points = [point for group in groups for point in entry_points(group=group)]
for point in points:
    point.load()
exports = {name: importlib.import_module(name).__all__ for name in sys.argv[1:]}
ours = [m for name, m in sys.modules.items() if name.split(".")[0] in ("gateway", "categories")]
paths = [m.__file__ for m in ours] + [str(point.dist.locate_file("")) for point in points]
print(json.dumps({"exports": exports, "paths": paths}))
"""


def is_in_history(release):
    command = ["git", "-C", ROOT, "cat-file", "-e", release.commit]
    return bool(shutil.which("git")) and not subprocess.run(command, capture_output=True).returncode


class InstalledRelease:
    """A release in a folder of its own, which shares this environment's dependencies."""

    def __init__(self, release, folder):
        self._source, self._target = folder / "source", folder / "installed"
        self._env = clean_environment() | {"PYTHONPATH": str(self._target)}
        archive = subprocess.check_output(
            ["git", "archive", "--format=zip", release.commit], cwd=ROOT
        )
        zipfile.ZipFile(io.BytesIO(archive)).extractall(self._source)
        install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
        install += ["--no-deps", "--target", self._target]
        run_checked(*install, self._source, *self._dropped_requirements())

        found = self._run(_DESCRIBE, *release.exports, cwd=folder)
        assert [path for path in found["paths"] if not path.startswith(str(self._target))] == []
        assert found["exports"] == {name: text.split() for name, text in release.exports.items()}

    def fill(self, gateway):
        """Fill a gateway's unopened database. Return the key and the admin token that it knows."""
        return self._run(_FILL, gateway.database_url, cwd=self._source)

    def replica_of(self, gateway):
        """Return a server of this release on the same database, not yet started."""
        replica = gateway.replica(start=False)
        replica.command = [self._target / "bin" / "gateway"]
        replica.env["PYTHONPATH"] = str(self._target)
        return replica

    def _dropped_requirements(self):
        present = {_normalized(each.name) for each in distributions()}
        pins = re.findall(
            r"^(([\w.-]+)==.*)", (self._source / "requirements.txt").read_text(), re.M
        )
        return [line for line, name in pins if _normalized(name) not in present]

    def _run(self, script, *arguments, cwd):
        return json.loads(
            run_checked(sys.executable, "-c", script, *arguments, cwd=cwd, env=self._env)
        )


def _normalized(name):
    return re.sub(r"[-_.]+", "-", name).lower()
