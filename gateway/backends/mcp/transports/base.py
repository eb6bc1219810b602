"""What a link needs of any way to reach a server."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Protocol

from gateway.backends.mcp.errors import UpstreamError
from gateway.backends.mcp.sessions.pending import PendingRequest
from gateway.backends.mcp.transports.decoding import messages_in
from gateway.jsontext import JsonObject
from gateway.throttle import ReadThrottle

_UNASKED_PER_SECOND = 4000


class Receiver(Protocol):
    def receive(self, message: JsonObject, size: int, pending: PendingRequest | None) -> bool:
        """Take a message, from `pending`'s own stream if given. True if it is a response."""

    def connection_lost(self, error: UpstreamError) -> None:
        """The connection has ended for good."""


class Transport(ABC):
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._throttle = ReadThrottle(_UNASKED_PER_SECOND)

    async def open(self) -> None:  # noqa: B027 - HTTP has nothing to open
        """Make ready to send."""

    @abstractmethod
    async def send(
        self,
        message: JsonObject,
        pending: PendingRequest | None = None,
        headers: Mapping[str, str] = {},
    ) -> None:
        """Send a message. A request's answer goes to the receiver, before or after this returns."""

    async def renew(self) -> None:  # noqa: B027 - for most, `initialize` is enough
        """Make ready for a new session, after the server forgot the last."""

    def agree_on(self, revision: str) -> None:  # noqa: B027 - only HTTP repeats it
        """Note the revision that the handshake chose."""

    async def listen(self, on_expiry: Callable[[], None]) -> None:  # noqa: B027
        """Start to receive what the server sends outside any request, as most transports do."""

    @abstractmethod
    async def close(self) -> None: ...

    def _deliver(self, text: bytes, pending: PendingRequest | None = None) -> bool:
        """Pass on the messages in a text. False if it holds none."""
        messages = messages_in(text)
        for message in messages:
            if not self._receiver.receive(message, len(text), pending):
                self._throttle.spend()
        if not messages:
            self._throttle.spend()
        return bool(messages)
