"""Terminate a child process and its descendants."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import Process
from contextlib import suppress

import psutil

# Each child has this variable, with one value per upstream and worker. Its descendants inherit it.
FAMILY_VARIABLE = "MCP_SERVER_FAMILY"

_EXIT_SECONDS = 1.0  # after its input closes, and again after SIGTERM


async def terminate(process: Process) -> None:
    assert process.stdin is not None
    # List them first: once the child has exited, those that left its group cannot be found.
    descendants = _descendants(process) if process.returncode is None else []
    process.stdin.close()
    try:
        if not await wait_for_exit(process):
            _signal_group(process, signal.SIGTERM)
            await wait_for_exit(process)
    finally:
        _signal_group(process, getattr(signal, "SIGKILL", signal.SIGTERM))
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
    await wait_for_exit(process)


def kill_tagged_processes(family: str) -> None:
    """Kill every process whose environment has this tag, such as a daemon that a child started."""
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(FAMILY_VARIABLE) == family:
                process.kill()


async def wait_for_exit(process: Process, seconds: float = _EXIT_SECONDS) -> bool:
    """Return whether the process exited in time."""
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
