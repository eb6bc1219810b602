"""Stopping uvicorn in an order that costs a proxy no request.

A proxy sends a request elsewhere if its connection is refused, but never once it has sent a POST.
So the listener closes first, and only then are open connections asked to end. Left to itself,
uvicorn listens through its lame duck period and then drops the connections that have just come.
"""

import asyncio
import select
import socket

import uvicorn
from uvicorn.supervisors import multiprocess

_MAX_ACCEPT_ROUNDS = 1000


class DrainingServer(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Closing a listener resets the connections in its queue, so the loop takes them first.
        for _ in range(_MAX_ACCEPT_ROUNDS):
            if not sockets or not select.select(sockets, [], [], 0)[0]:
                break
            await asyncio.sleep(0)
        for server in self.servers:
            server.close()
        await super().shutdown(sockets)


class _Worker(multiprocess.Process):
    @property
    def server(self) -> uvicorn.Server:
        self._server = self._server or DrainingServer(self.config)
        return self._server


class DrainingWorkers(multiprocess.Multiprocess):
    def run(self) -> None:
        multiprocess.Process = _Worker  # type: ignore[misc]  # uvicorn has no setting for it
        super().run()

    def terminate_all(self) -> None:
        # While this copy is open, the system queues connections that no worker will take.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()
