"""Ending a child process, and all that it has started."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import Process
from contextlib import suppress

import psutil

# In each child's environment, with a value for its upstream and worker. What it starts inherits it.
MARK = "MCP_SERVER_FAMILY"

_SECONDS_TO_LEAVE = 1.0  # after its input closes, and again after SIGTERM


async def end(process: Process) -> None:
    assert process.stdin is not None
    # Noted first: once the child is gone, those that left its group cannot be traced.
    descendants = _descendants(process) if process.returncode is None else []
    process.stdin.close()
    try:
        if not await exits(process):
            _signal_group(process, signal.SIGTERM)
            await exits(process)
    finally:
        _signal_group(process, getattr(signal, "SIGKILL", signal.SIGTERM))
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
    await exits(process)


def kill_marked(family: str) -> None:
    """Daemons, which have left both their group and their parent. Children may share one."""
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(MARK) == family:
                process.kill()


async def exits(process: Process, seconds: float = _SECONDS_TO_LEAVE) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await process.wait()
    return process.returncode is not None


def _descendants(process: Process) -> list[psutil.Process]:
    try:
        return psutil.Process(process.pid).children(recursive=True)
    except psutil.Error:
        return []


def _signal_group(process: Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, number)
