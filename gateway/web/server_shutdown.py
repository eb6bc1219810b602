"""Noticing that the host's server is shutting down, without handling its signals.

ASGI reports a shutdown only after every request has ended, and by default uvicorn waits for an open
stream for ever. It gives an app no reference to its `Server`, so this module finds that on the
stack of the task that runs it.
"""

import asyncio
from collections.abc import Iterator

import uvicorn

_POLL_SECONDS = 0.2


async def set_when_uvicorn_stops(stopping: asyncio.Event) -> None:
    """Set the event once every uvicorn server on this loop is stopping. With none, do nothing."""
    if servers := list(_running_servers()):
        while not all(map(_is_stopping, servers)):  # noqa: ASYNC110 - uvicorn has no event for it
            await asyncio.sleep(_POLL_SECONDS)
        stopping.set()


def _running_servers() -> Iterator[uvicorn.Server]:
    for task in asyncio.all_tasks():
        awaited: object = task.get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            if frame.f_code is uvicorn.Server.serve.__code__:
                yield frame.f_locals["self"]
            awaited = getattr(awaited, "cr_await", None)


def _is_stopping(server: uvicorn.Server) -> bool:
    # At its limit of requests, uvicorn closes its listeners without setting `should_exit`.
    has_closed = server.started and not any(listener.is_serving() for listener in server.servers)
    return server.should_exit or has_closed
