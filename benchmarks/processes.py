"""Start server processes, each in its own environment and pinned to the servers' core."""

import http.client
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from importlib.metadata import version
from pathlib import Path

from benchmarks.load import BenchmarkError, Target
from tests.support import ROOT, eventually, free_port
from tests.support.system import clean_environment, kill_group, run_checked

SERVERS = Path(__file__).with_name("servers")
CORES = sorted(os.sched_getaffinity(0))
SERVER_CORES = CORES[:1]
# For wrk, PostgreSQL and upstreams.
OTHER_CORES = CORES[1:] or CORES
# Peers get the same releases of these as the gateway.
_UVICORN = [f"{name}=={version(name)}" for name in ("uvicorn", "uvloop", "httptools")]


@contextmanager
def on_cores(cores: Sequence[int]) -> Iterator[None]:
    """Pin the processes that are started in this block to these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def environment(name: str, *requirements: str) -> Path:
    """Return the Python of a peer's own virtual environment, which is cached between runs."""
    folder = ROOT / ".tools" / "benchmarks" / name
    python, stamp = folder / "bin" / "python", folder / "installed"
    requirements = (*requirements, *_UVICORN)
    wanted = "\n".join([sys.version, *requirements])
    if not stamp.exists() or stamp.read_text() != wanted:
        uv = sys.executable, "-m", "uv", "--native-tls"
        run_checked(*uv, "venv", "--allow-existing", "--python", sys.executable, folder)
        run_checked(
            *uv, "pip", "install", "--exact", "--python", python, *requirements, timeout=900
        )
        stamp.write_text(wanted)
    return python


def is_answering(port: int) -> bool:
    """Probe with a request, since a server may listen long before it responds."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=170)) as probe:
        try:
            probe.request("GET", "/health")
            return bool(probe.getresponse().status)
        except OSError:
            return False


@contextmanager
def serve(
    command: Sequence[str | Path],
    port: int,
    folder: Path,
    *,
    env: dict[str, str] | None = None,
    cores: Sequence[int] = SERVER_CORES,
) -> Iterator[Target]:
    """Run a command that serves /mcp on that loopback port."""
    log = folder / f"{port}.log"
    # With SSL_CERT_FILE, the peers' proxies would load every certificate on each call.
    variables = clean_environment() | {"SSL_CERT_DIR": str(folder)} | (env or {})
    variables.pop("SSL_CERT_FILE", None)
    began = time.monotonic()
    with on_cores(cores), log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        eventually(lambda: is_answering(port) or process.poll() is not None, 170, 0.01)
        if process.poll() is not None:
            raise BenchmarkError(f"{command} did not start:\n{log.read_text()}")
        yield Target(f"http://127.0.0.1:{port}/mcp", process.pid, time.monotonic() - began)
    finally:
        kill_group(process)


def serve_asgi(
    python: Path, module: str, folder: Path, *, port: int | None = None, **options
) -> AbstractContextManager[Target]:
    """Serve `app` from an installed module or one in servers/, with uvicorn at its fastest."""
    port = port or free_port()
    command = [
        *(python, "-m", "uvicorn", f"{module}:app", f"--app-dir={SERVERS}", f"--port={port}"),
        *("--loop=uvloop", "--http=httptools", "--no-access-log", "--log-level=warning"),
        *("--no-proxy-headers", "--timeout-keep-alive=75"),
    ]
    return serve(command, port, folder, **options)
