"""Everything that depends on uvicorn's undocumented parts. Check it before raising the version cap.

That is the interface between uvicorn and an HTTP protocol class, and the order of its shutdown.
"""

import asyncio
import logging
import select
import socket
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, cast

import uvicorn
from uvicorn.protocols.utils import get_local_addr, get_remote_addr, is_ssl
from uvicorn.server import ServerState
from uvicorn.supervisors import multiprocess

from gateway.web.app import GatewayApp

logger = logging.getLogger("gateway.web")

_MAX_ACCEPT_ROUNDS = 1000
_DRAIN_MARGIN_SECONDS = 5  # for a call's checks and its log row
_CUTOFF_SECONDS = 2  # for the errors of interrupted requests to be logged and sent


class UvicornProtocol(asyncio.Protocol, ABC):
    """The base of a class that uvicorn accepts as its `http` setting."""

    def __init__(
        self,
        config: uvicorn.Config,
        server_state: ServerState,
        app_state: dict[str, Any],
        _loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self.app = config.loaded_app
        self.app_state = app_state
        self.root_path = config.root_path
        self.keep_alive_seconds = config.timeout_keep_alive
        self.loop = _loop or asyncio.get_running_loop()
        self.tasks = server_state.tasks  # a shutdown waits for these
        self.is_draining = server_state.lame_duck  # the next response is the last
        self._server = server_state

    def default_headers(self) -> list[tuple[bytes, bytes]]:
        """Return the headers of every response. uvicorn replaces the list to update the date."""
        return self._server.default_headers

    def count_request(self) -> None:
        self._server.total_requests += 1

    def register(self) -> int:
        """Add this connection to those that a shutdown closes, and return their number."""
        self._server.connections.add(cast(Any, self))
        return len(self._server.connections)

    def unregister(self) -> None:
        self._server.connections.discard(cast(Any, self))

    def connection_scope(self, transport: asyncio.Transport) -> dict[str, Any]:
        """Return the part of the ASGI scope that all requests on a connection share."""
        return {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "server": get_local_addr(transport),
            "client": get_remote_addr(transport),
            "scheme": "https" if is_ssl(transport) else "http",
            "root_path": self.root_path,
        }

    def retire(self, within: float) -> None:
        """Close after the next response. uvicorn calls this when its lame duck period starts."""
        self.is_draining = True

    @abstractmethod
    def shutdown(self) -> None:
        """Close once the current request is answered. uvicorn calls this when it stops."""


class DrainingServer(uvicorn.Server):
    """A uvicorn server whose shutdown loses no request from a reverse proxy.

    A proxy retries elsewhere if its connection is refused, but never once it has sent a POST. So
    the listener closes first, and only then are open connections asked to end. By default, uvicorn
    listens through its lame duck period and then drops the newest connections.
    """

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Closing a listener resets the connections in its queue, so the loop accepts them first.
        for _ in range(_MAX_ACCEPT_ROUNDS):
            if not sockets or not select.select(sockets, [], [], 0)[0]:
                break
            await asyncio.sleep(0)
        for server in self.servers:
            server.close()
        await super().shutdown(sockets)

    async def _wait_tasks_to_complete(self) -> None:
        """Replace uvicorn's time limit, which is fixed at start-up and ends in a bare 500."""
        app, tasks = self.config.loaded_app, self.server_state.tasks
        assert isinstance(app, GatewayApp)
        with suppress(TimeoutError):
            async with asyncio.timeout(app.runtime.longest_timeout + _DRAIN_MARGIN_SECONDS):
                await super()._wait_tasks_to_complete()
        if tasks:
            logger.warning("Interrupting %d requests that outlasted the shutdown", len(tasks))
            app.runtime.pipeline.cutoff.interrupt(tasks)
            await asyncio.wait(tasks, timeout=_CUTOFF_SECONDS)
        for task in tasks:
            task.cancel()
        self.force_exit = False  # or uvicorn would not end the lifespan, which closes the log


class _Worker(multiprocess.Process):
    """A worker process that runs a DrainingServer."""

    @property
    def server(self) -> uvicorn.Server:
        self._server = self._server or DrainingServer(self.config)
        return self._server


class DrainingWorkers(multiprocess.Multiprocess):
    """A uvicorn supervisor whose workers are DrainingServers."""

    def run(self) -> None:
        multiprocess.Process = _Worker  # type: ignore[misc]  # uvicorn has no setting for it
        super().run()

    def terminate_all(self) -> None:
        # While this copy is open, the system queues connections that no worker will accept.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()
