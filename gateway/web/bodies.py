"""Reading a request's JSON within the worker's budgets, so that many large ones fit in memory."""

import asyncio
import time
from typing import Any

from gateway.config.models import Limits
from gateway.protocol import envelope
from gateway.web.budget import Budget, Claim
from gateway.web.exchange import Exchange
from gateway.web.heap import Heap

_SMALL_BYTES = 64 * 1024  # a body up to this size never waits
# Parsing holds up the whole worker, so callers with no key get less of it.
_KEYLESS_PART = 10
_FULL_BODIES_AT_ONCE = 2
_BYTES_WORTH_A_TURN = 1024 * 1024
_LONGEST_REST_SECONDS = 0.5
_BYTES_PER_VALUE = 100


class Bodies:
    """Bytes are claimed before they are read, and values before they are parsed."""

    def __init__(self) -> None:
        self._bytes = Budget()
        self._values = Budget()
        self._turn = asyncio.Lock()
        self._heap = Heap()

    async def read_json(self, exchange: Exchange, agent: str | None, limits: Limits) -> Any:
        most_values = limits.values if agent else limits.values // _KEYLESS_PART
        body = exchange.buffered_body(min(_SMALL_BYTES, limits.body_bytes))
        if body is None:
            if await exchange.read_past(_SMALL_BYTES, limits.body_bytes):
                body = await self._read_large(exchange, agent, limits, most_values)
                return envelope.parse_body(body, limits.nesting)
            body = exchange.take_body()
        if len(body) > most_values:
            envelope.count_values(body, most_values, limits.nesting)
        return envelope.parse_body(body, limits.nesting)

    async def _read_large(
        self, exchange: Exchange, agent: str | None, limits: Limits, most_values: int
    ) -> bytes:
        async def take(budget: Budget, amount: int, total: int) -> Claim:
            claim = await budget.take(agent, amount, total, limits.call_seconds)
            exchange.at_finish.append(lambda: budget.give_back(claim))
            return claim

        size = exchange.declared_size or limits.body_bytes
        claim = await take(self._bytes, size, limits.bytes_in_flight)
        exchange.at_finish.append(lambda: self._heap.freed(size))
        body = await exchange.read_body(limits.body_bytes)
        self._bytes.give_back(claim, keep=len(body))
        values = envelope.count_values(body, most_values, limits.nesting)
        if values > _SMALL_BYTES // 2:  # as many as a small body can hold
            await take(self._values, values, limits.values * _FULL_BODIES_AT_ONCE)
            exchange.at_finish.append(lambda: self._heap.freed(values * _BYTES_PER_VALUE))
        if len(body) + values * _BYTES_PER_VALUE > _BYTES_WORTH_A_TURN:
            await self._take_turn()
        return body

    async def _take_turn(self) -> None:
        """After each large body, other work gets as long as that one held the event loop.

        Several in a row would make the log's writes miss their deadline, and all callers get 503.
        """
        await self._turn.acquire()
        loop, began = asyncio.get_running_loop(), time.monotonic()

        def rest() -> None:
            seconds = min(time.monotonic() - began, _LONGEST_REST_SECONDS)
            loop.call_later(seconds, self._turn.release)

        loop.call_soon(rest)
