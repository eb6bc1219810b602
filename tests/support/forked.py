"""Start gateway processes by forking, since imports would otherwise dominate the test time.

They are real processes, with their own id, session, streams, environment and exit status.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from tests.support.system import clean_environment

# Python or a library reads these once, as it loads.
READ_AT_IMPORT = ("PYTHON", "SSL_", "LANG", "LC_", "TZ", "TMP")


class ForkServer:
    def __init__(self):
        self._env = clean_environment()
        self._lock = threading.Lock()
        self._process = self._folder = None

    def suits(self, env):
        changed = {name for name, _ in env.items() ^ self._env.items()}
        return not any(name.startswith(READ_AT_IMPORT) for name in changed)

    def start(self, args, *, env, cwd, stdin, stdout, stderr):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(self._address())
        socket.send_fds(connection, [b"."], [file.fileno() for file in (stdin, stdout, stderr)])
        connection.sendall(json.dumps({"args": args, "env": env, "cwd": str(cwd)}).encode() + b"\n")
        return Forked(args, connection)

    def close(self):
        if self._process is not None:
            self._process.stdin.close()
            self._process.stdout.close()
            self._process.wait()
            self._folder.cleanup()

    def _address(self):
        with self._lock:
            if self._process is None:
                self._folder = tempfile.TemporaryDirectory()
                self._process = subprocess.Popen(
                    [sys.executable, Path(__file__).with_name("fork_server.py"), "socket"],
                    env=self._env,
                    cwd=self._folder.name,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    start_new_session=True,  # it must outlast a Ctrl-C, to report how each one ends
                )
                assert self._process.stdout.readline() == b"ready\n"
        return str(Path(self._folder.name, "socket"))


class Forked:
    """A forked process, with the subset of Popen that the tests use."""

    def __init__(self, args, connection):
        self.args = args
        self.returncode = None
        self._ended = threading.Event()
        reports = connection.makefile("rb")
        connection.close()
        self.pid = int(reports.readline())
        threading.Thread(target=self._await_end, args=[reports], daemon=True).start()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def terminate(self):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)

    def _await_end(self, reports):
        with reports:
            self.returncode = int(reports.readline() or -signal.SIGKILL)  # its parent was killed
        self._ended.set()
