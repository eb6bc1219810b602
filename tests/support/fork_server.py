"""Import the gateway once, and fork a process for each requested command.

Run as a script with the path of a socket. It ends when its input closes.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import sys

PRELOADED = (
    "aiosqlite",
    "alembic.command",
    "categories.analytics",
    "categories.blockchain.tools",
    "categories.context.tools",
    "categories.events",
    "categories.office",
    "gateway.cli.import_",
    "gateway.cli.main",
    "gateway.cli.serve",
    "gateway.backends.mcp.transports.stdio",
    "gateway.backends.mcp.backend",
    "gateway.backends.mcp.transports.streamable_http",
    "gateway.console.app",
    "gateway.http_client.session",
    "rich.table",
    "sqlalchemy.dialects.sqlite.aiosqlite",
    "uvloop",
)


def accept_until_forked(path):
    """Return only in a forked process, with the connection that requested it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen()
        print("ready", flush=True)
        while listener in select.select([listener, sys.stdin], [], [])[0]:
            connection, _ = listener.accept()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()
    sys.exit()


def become_the_command(connection):
    """Return in the command's process. Its parent remains to report the exit status."""
    streams = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile("rb") as lines:
        job = json.loads(lines.readline())
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        connection.sendall(b"%d\n" % status)
        os._exit(0)
    os.setsid()
    connection.sendall(b"%d\n" % os.getpid())
    connection.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["env"])
    sys.path[0] = job["cwd"]
    sys.argv = ["gateway", *job["args"]]


if __name__ == "__main__":
    sys.path[0] = os.getcwd()  # noqa: PTH109 - as `python -m` has it
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    become_the_command(accept_until_forked(sys.argv[1]))
    importlib.import_module("gateway.cli.main").main()
