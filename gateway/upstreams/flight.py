"""A request that has been sent to a server and not yet answered."""

import asyncio

from msgspec import Struct, field

from gateway.jsontext import JsonObject
from gateway.upstreams.audience import Audience
from gateway.upstreams.faults import Fault


class Flight(Struct, eq=False):
    id: int  # ours, and its progress token too: clients' own ids collide
    audience: Audience | None  # None for the gateway's own requests
    answer: asyncio.Future[JsonObject | Fault] = field(default_factory=asyncio.Future)

    def settle(self, answer: JsonObject | Fault) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)
