"""The state of a request that has been sent upstream."""

import asyncio

from msgspec import Struct, field

from gateway.backends.mcp.errors import UpstreamError
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.jsontext import JsonObject


class PendingRequest(Struct, eq=False):
    """A request that waits for the upstream's response."""

    id: int  # the gateway's own, since clients' ids collide; also the progress token
    channel: ClientChannel | None  # None for the gateway's own requests
    answer: asyncio.Future[JsonObject | UpstreamError] = field(default_factory=asyncio.Future)
    http_status: int | None = None  # of a response that was not a stream

    def settle(self, answer: JsonObject | UpstreamError) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)
