"""What the two HTTP transports share: reading an event stream."""

from typing import TYPE_CHECKING

from gateway.backends.mcp.errors import too_large
from gateway.backends.mcp.sessions.pending import PendingRequest
from gateway.backends.mcp.transports.base import Receiver, Transport
from gateway.backends.mcp.transports.upstream_client import UpstreamClient, upstream_error
from gateway.http_client import HttpError
from gateway.protocol.splitting import TooLong
from gateway.protocol.sse import Event, EventParser

if TYPE_CHECKING:
    from gateway.http_client.response import Response

_BYTES_WORTH_A_MESSAGE = 4096
_LEAST_WORTH = 0.5  # of any read, in messages
_SLICE = 16 * 1024


class HttpTransport(Transport):
    def __init__(self, receiver: Receiver, client: UpstreamClient, headers: dict[str, str]) -> None:
        super().__init__(receiver)
        self._client = client
        self._headers = headers

    async def _read_events(
        self, response: "Response", parser: EventParser, pending: PendingRequest | None
    ) -> None:
        """Relay events as they arrive, until the stream ends or the flight is answered."""
        try:
            while chunk := await response.read_some(_SLICE):
                for event in parser.feed(chunk):
                    self._take_event(event, pending)
                if pending is not None and pending.answer.done():
                    return
                worth = len(chunk) / _BYTES_WORTH_A_MESSAGE + chunk.count(b"\n") / 50
                self._throttle.spend(max(worth, _LEAST_WORTH))
                await self._throttle.wait()
        except TooLong:
            raise too_large(self._client.max_answer_bytes) from None
        except HttpError as error:
            if error.kind != "disconnected":
                raise upstream_error(error) from None

    def _take_event(self, event: Event, pending: PendingRequest | None) -> None:
        if event.name == "message" and event.data:
            self._deliver(event.data, pending)
