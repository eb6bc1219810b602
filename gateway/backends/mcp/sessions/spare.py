"""A child process that is started before any session needs it, for `warm = true`."""

from collections.abc import Callable

from gateway.backends.mcp.errors import UpstreamError
from gateway.backends.mcp.sessions.pending import PendingRequest
from gateway.backends.mcp.transports.base import Receiver, Transport
from gateway.jsontext import JsonObject


class SpareChild:
    """A child that has been sent nothing, so that any one caller's session can take it.

    It gets no handshake, since that declares the capabilities of a client that is not yet known.
    """

    def __init__(self, make_transport: Callable[[Receiver], Transport]) -> None:
        self.error: UpstreamError | None = None  # why it ended while it was spare
        self.transport = make_transport(self)
        self._receiver: Receiver | None = None

    def hand_to(self, receiver: Receiver) -> Transport:
        self._receiver = receiver
        return self.transport

    def receive(self, message: JsonObject, size: int, pending: PendingRequest | None) -> bool:
        return self._receiver is not None and self._receiver.receive(message, size, pending)

    def connection_lost(self, error: UpstreamError) -> None:
        if self._receiver is None:
            self.error = error
        else:
            self._receiver.connection_lost(error)
