"""A category that does all it can to get at the protocol's streams."""

import asyncio
import inspect
import os
import stat
import subprocess
import sys

from gateway import Category, Progress

print("noise from an import")

category = Category("noisy", public=True)
gate = asyncio.Event()


def open_pipes():
    found = set()
    for descriptor in range(64):
        try:
            status = os.fstat(descriptor)
        except OSError:
            continue
        if stat.S_ISFIFO(status.st_mode):
            found.add(status.st_ino)
    return sorted(found)


@category.tool
def print_everywhere() -> str:
    print("noise from print")
    print("noise from the first stdout", file=sys.__stdout__, flush=True)
    os.write(1, b"noise from a descriptor\n")
    subprocess.run(["sh", "-c", "echo noise from a child; cat"], check=True)
    return sys.stdin.read()


@category.tool
def inherited() -> dict:
    """The pipes that a forked and a started child can reach, and the key that they would see."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writing, " ".join(map(str, open_pipes())).encode())
        os._exit(0)
    os.waitpid(child, 0)
    forked = os.read(reading, 4096).split()
    script = f"import os, stat\n{inspect.getsource(open_pipes)}print(*open_pipes())"
    started = subprocess.check_output([sys.executable, "-c", script], close_fds=False).split()
    return {"pipes": [*map(int, forked + started)], "key": os.environ.get("GATEWAY_AGENT_KEY")}


@category.tool
async def wait(progress: Progress) -> str:
    progress(0)
    await gate.wait()
    return "released"


@category.tool
async def release() -> None:
    gate.set()
    gate.clear()


@category.tool
async def sleep() -> str:
    await asyncio.sleep(0.3)
    return "awake"
