"""The interface between an upstream session and its transport."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Protocol

from gateway.backends.mcp.errors import UpstreamError
from gateway.backends.mcp.sessions.pending import PendingRequest
from gateway.backends.mcp.transports.child_output import ChildOutput
from gateway.backends.mcp.transports.decoding import decode_messages
from gateway.jsontext import JsonObject
from gateway.read_throttle import ReadThrottle

_UNSOLICITED_PER_SECOND = 4000  # messages that are not a response


class Receiver(Protocol):
    """The object to which a transport delivers what it receives."""

    def receive(self, message: JsonObject, size: int, pending: PendingRequest | None) -> bool:
        """Handle a message from `pending`'s stream, if any. Return True if it is a response."""

    def connection_lost(self, error: UpstreamError) -> None:
        """Handle the permanent end of the connection."""


class OnExpiry(Protocol):
    """What a transport calls when a stream shows that the session is lost, or may be."""

    def __call__(self, *, is_certain: bool) -> None: ...


class Transport(ABC):
    """A connection over which JSON-RPC messages are exchanged with an upstream."""

    # Since when messages outside any request have been able to arrive. For most, they always can.
    listening_since: float | None = -math.inf
    output: ChildOutput | None = None  # only a child process has any

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._throttle = ReadThrottle(_UNSOLICITED_PER_SECOND)

    @property
    def sends_cookies(self) -> bool:
        return False

    async def open(self) -> None:  # noqa: B027 - HTTP has nothing to open
        """Prepare to send."""

    @abstractmethod
    async def send(
        self,
        message: JsonObject,
        pending: PendingRequest | None = None,
        headers: Mapping[str, str] = {},
    ) -> None:
        """Send a message. Its response reaches the receiver before or after this returns."""

    async def renew(self) -> None:  # noqa: B027 - for most, `initialize` is enough
        """Prepare for a new session, after the last one expired on the server."""

    def set_protocol_version(self, revision: str) -> None:  # noqa: B027 - only HTTP sends it
        """Record the revision that the handshake negotiated."""

    async def listen(self, on_expiry: OnExpiry) -> None:  # noqa: B027
        """Start receiving messages outside any request. Most transports always receive them."""

    @abstractmethod
    async def close(self) -> None: ...

    def _deliver(self, text: bytes, pending: PendingRequest | None = None) -> bool:
        """Deliver the messages in `text` to the receiver. Return False if there are none."""
        messages = decode_messages(text)
        for message in messages:
            if not self._receiver.receive(message, len(text), pending):
                self._throttle.spend()
        if not messages:
            self._throttle.spend()
        return bool(messages)
