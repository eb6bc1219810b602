"""A request that has been sent to a server and not yet answered."""

import asyncio

from msgspec import Struct, field

from gateway.backends.mcp.errors import UpstreamError
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.jsontext import JsonObject


class PendingRequest(Struct, eq=False):
    id: int  # ours, and its progress token too: clients' own ids collide
    audience: ClientChannel | None  # None for the gateway's own requests
    answer: asyncio.Future[JsonObject | UpstreamError] = field(default_factory=asyncio.Future)

    def settle(self, answer: JsonObject | UpstreamError) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)
