"""What the two HTTP transports share: reading an event stream."""

from gateway.protocol.splitting import TooLong
from gateway.protocol.sse import Event, EventParser
from gateway.upstreams.faults import too_large
from gateway.upstreams.flight import Flight
from gateway.upstreams.http.client import HttpClient
from gateway.upstreams.http.response import Response
from gateway.upstreams.transport import Receiver, Transport

_BYTES_WORTH_A_MESSAGE = 4096
_LEAST_WORTH = 0.5  # of any read, in messages
_SLICE = 16 * 1024


class HttpTransport(Transport):
    def __init__(self, receiver: Receiver, client: HttpClient, headers: dict[str, str]) -> None:
        super().__init__(receiver)
        self._client = client
        self._headers = headers

    async def _read_events(
        self, response: Response, parser: EventParser, flight: Flight | None
    ) -> None:
        """Relay events as they arrive, until the stream ends or the flight is answered."""
        try:
            while chunk := await response.read(_SLICE):
                for event in parser.feed(chunk):
                    self._take_event(event, flight)
                if flight is not None and flight.answer.done():
                    return
                worth = len(chunk) / _BYTES_WORTH_A_MESSAGE + chunk.count(b"\n") / 50
                self._pace.spend(max(worth, _LEAST_WORTH))
                await self._pace.rest()
        except TooLong:
            raise too_large(self._client.most_bytes) from None
        except ConnectionError:
            return

    def _take_event(self, event: Event, flight: Flight | None) -> None:
        if event.name == "message" and event.data:
            self._deliver(event.data, flight)
