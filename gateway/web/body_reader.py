"""Reading a request's JSON within memory budgets, so that many large bodies fit at once."""

import asyncio
import time
from typing import Any

from gateway.config.models import Limits
from gateway.core.memory_budget import MemoryBudget, Reservation
from gateway.protocol import envelope
from gateway.web.exchange import HttpExchange
from gateway.web.memory_reclaimer import MemoryReclaimer

_MAX_SMALL_BODY_BYTES = 64 * 1024  # a body up to this size never waits
# Parsing blocks the event loop, so anonymous callers get a fraction of `limits.values`.
_ANONYMOUS_DIVISOR = 10
_MAX_FULL_BODIES = 2
_THROTTLE_ABOVE_BYTES = 1024 * 1024
_MAX_PAUSE_SECONDS = 0.5
_BYTES_PER_VALUE = 100


class BodyReader:
    """Reads JSON bodies, reserving bytes before it reads them and values before it parses them."""

    def __init__(self, reclaimer: MemoryReclaimer | None) -> None:
        self._bytes = MemoryBudget()
        self._values = MemoryBudget()
        self._parse_lock = asyncio.Lock()
        self._reclaimer = reclaimer

    async def read_json(self, exchange: HttpExchange, agent: str | None, limits: Limits) -> Any:
        max_values = limits.values if agent else limits.values // _ANONYMOUS_DIVISOR
        body = exchange.buffered_body(min(_MAX_SMALL_BODY_BYTES, limits.body_bytes))
        if body is None:
            if await exchange.read_more_than(_MAX_SMALL_BODY_BYTES, limits.body_bytes):
                body = await self._read_large(exchange, agent, limits, max_values)
                return envelope.parse_body(body, limits.nesting)
            body = exchange.take_body()
        if len(body) > max_values:
            envelope.count_values(body, max_values, limits.nesting)
        return envelope.parse_body(body, limits.nesting)

    async def _read_large(
        self, exchange: HttpExchange, agent: str | None, limits: Limits, max_values: int
    ) -> bytes:
        async def reserve(budget: MemoryBudget, amount: int, total: int) -> Reservation:
            reservation = await budget.acquire(agent, amount, total, limits.call_seconds)
            exchange.on_finish.append(lambda: budget.release(reservation))
            return reservation

        size = exchange.content_length or limits.body_bytes
        reservation = await reserve(self._bytes, size, limits.bytes_in_flight)
        exchange.on_finish.append(lambda: self._freed(size))
        body = await exchange.read_body(limits.body_bytes)
        self._bytes.release(reservation, keep=len(body))
        values = envelope.count_values(body, max_values, limits.nesting)
        if values > _MAX_SMALL_BODY_BYTES // 2:  # as many as a small body can hold
            await reserve(self._values, values, limits.values * _MAX_FULL_BODIES)
            exchange.on_finish.append(lambda: self._freed(values * _BYTES_PER_VALUE))
        if len(body) + values * _BYTES_PER_VALUE > _THROTTLE_ABOVE_BYTES:
            await self._throttle_parsing()
        return body

    def _freed(self, size: int) -> None:
        if self._reclaimer is not None:
            self._reclaimer.freed(size)

    async def _throttle_parsing(self) -> None:
        """Wait until other work has had the event loop for as long as the last large body did.

        Several in a row would make the call log's writes time out, and every caller would get 503.
        """
        await self._parse_lock.acquire()
        loop, began = asyncio.get_running_loop(), time.monotonic()

        def release_after_pause() -> None:
            seconds = min(time.monotonic() - began, _MAX_PAUSE_SECONDS)
            loop.call_later(seconds, self._parse_lock.release)

        loop.call_soon(release_after_pause)
