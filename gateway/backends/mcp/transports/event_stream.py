"""The base of both HTTP transports, which reads event streams."""

from typing import TYPE_CHECKING

from gateway.backends.mcp.errors import too_large
from gateway.backends.mcp.sessions.pending import PendingRequest
from gateway.backends.mcp.transports.base import Receiver, Transport
from gateway.backends.mcp.transports.cookies import SessionCookies
from gateway.backends.mcp.transports.download import Download
from gateway.backends.mcp.transports.upstream_client import UpstreamClient, upstream_error
from gateway.http_client import HttpError
from gateway.protocol.splitting import TooLong
from gateway.protocol.sse import Event, EventParser

if TYPE_CHECKING:
    from gateway.http_client.response import Response

# The throttle counts messages, so the cost of a read is given in messages.
_BYTES_PER_MESSAGE = 4096
_MIN_READ_COST = 0.5
_READ_BYTES = 16 * 1024


class HttpTransport(Transport):
    """A transport that receives messages as server-sent events."""

    def __init__(
        self,
        receiver: Receiver,
        client: UpstreamClient,
        headers: dict[str, str],
        *,
        is_shared: bool,
    ) -> None:
        super().__init__(receiver)
        self._client = client
        self._headers = headers
        # Where callers share the session, one's call must not set a cookie for the next. So only
        # the response that begins the session sets any.
        self._is_shared = is_shared
        self._cookies = SessionCookies(is_frozen=is_shared)

    @property
    def sends_cookies(self) -> bool:
        return bool(self._cookies.pairs_for(self._client.url))

    def _begin_session(self, cookies: SessionCookies) -> None:
        """Replace the last session's cookies with those that were set as this one began."""
        self._cookies, cookies.is_frozen = cookies, self._is_shared

    async def _read_events(
        self, response: "Response", parser: EventParser, pending: PendingRequest | None
    ) -> None:
        """Relay events as they arrive, until the stream ends or `pending` has its response."""
        try:
            with Download(pending, self._client.max_answer_bytes) as download:
                while chunk := await response.read_some(_READ_BYTES):
                    await download.grow_to(parser.buffered_bytes + len(chunk))
                    for event in parser.feed(chunk):
                        self._handle_event(event, pending)
                    if pending is not None and pending.answer.done():
                        return
                    cost = len(chunk) / _BYTES_PER_MESSAGE + chunk.count(b"\n") / 50
                    self._throttle.spend(max(cost, _MIN_READ_COST))
                    await self._throttle.wait()
        except TooLong:
            raise too_large(self._client.max_answer_bytes) from None
        except HttpError as error:
            if error.kind != "disconnected":
                raise upstream_error(error) from None

    def _handle_event(self, event: Event, pending: PendingRequest | None) -> None:
        if event.name == "message" and event.data:
            self._deliver(event.data, pending)
