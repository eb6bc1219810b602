"""Enforcing limits in one worker: it spends its reserved calls, and reserves more as needed."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress

from gateway import background
from gateway.core.grant import Limit
from gateway.core.principal import Principal
from gateway.limits.reservations import Reservation, reserve
from gateway.protocol.errors import Reason, Refusal
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.errors import refusal_for
from gateway.storage.locks import TIMEOUT_SECONDS

_REFUSAL_CACHE_SECONDS = 1  # short, since another worker may release unused calls
_CLOSE_TIMEOUT_SECONDS = 2

Exhausted = list[tuple[Limit, Reservation]]


class RateLimiter:
    """Keeps one worker's limiter for each agent, and releases unused calls at shutdown."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._limiters: dict[str, AgentLimiter] = {}

    def for_agent(self, principal: Principal) -> "AgentLimiter":
        agent = str(principal.agent)
        limiter = self._limiters.get(agent)
        if limiter is None or limiter.generation < principal.generation:
            limiter = AgentLimiter(self._database, agent, principal.generation)
            self._limiters[agent] = limiter
        return limiter

    async def close(self) -> None:
        releasing = background.share(self._release_unused(), "reservation release")
        with suppress(*DATABASE_ERRORS):
            await background.join(releasing, _CLOSE_TIMEOUT_SECONDS)
        releasing.cancel()

    async def _release_unused(self) -> None:
        for limiter in self._limiters.values():
            await limiter.release_unused()


class AgentLimiter:
    """Counts one agent's calls. It runs one query at a time, however many calls wait."""

    def __init__(self, database: Database, agent: str, generation: int) -> None:
        self.generation = generation
        self._database = database
        self._agent = agent
        self._reservations: dict[int, Reservation] = {}
        self._lock = asyncio.Lock()
        self._query: asyncio.Task[Exhausted] | None = None
        self._query_deadline = 0.0

    def take_reserved(self, limits: Sequence[Limit]) -> bool:
        """Count a call if that needs no query. Raise if a limit is known to be exhausted."""
        if not self._has_reserved(limits):
            return False
        for limit in limits:
            self._reservations[limit.id].remaining -= 1
        return True

    async def take(self, limits: Sequence[Limit]) -> None:
        """Count a call under all of these limits, or raise and count it under none."""
        await self._check_database(limits, take=True)

    async def require_capacity(self, limits: Sequence[Limit]) -> None:
        """Raise as `take` would, and count nothing."""
        if not self._has_reserved(limits):
            await self._check_database(limits, take=False)

    async def release_unused(self) -> None:
        reservations, self._reservations = self._reservations, {}
        now = time.monotonic()
        unused = {
            key: one for key, one in reservations.items() if one.remaining and now < one.ends_at
        }
        if unused:
            await reserve(self._database, self._agent, unused, take=False)

    def _has_reserved(self, limits: Sequence[Limit]) -> bool:
        now = time.monotonic()
        usable, exhausted = 0, []
        for limit in limits:
            reservation = self._reservations.get(limit.id)
            if reservation is None or now >= reservation.ends_at:
                continue
            is_recent = now < reservation.read_at + _REFUSAL_CACHE_SECONDS
            if reservation.remaining and reservation.calls <= limit.calls:  # not lowered since
                usable += 1
            elif reservation.is_exhausted and is_recent and reservation.calls >= limit.calls:
                exhausted.append((limit, reservation))
        if exhausted:
            raise _refusal(exhausted)
        return usable == len(limits)

    async def _check_database(self, limits: Sequence[Limit], *, take: bool) -> None:
        async with self._lock:
            if self._query is not None and not self._query.done():
                await self._wait_for(self._query)  # its caller timed out or disconnected
            if self.take_reserved(limits) if take else self._has_reserved(limits):
                return
            # Include limits that still have reserved calls, so that one transaction decides.
            self._query = background.share(self._reserve(limits, take), "reservation")
            self._query_deadline = time.monotonic() + TIMEOUT_SECONDS
            if exhausted := await self._wait_for(self._query):
                raise _refusal(exhausted)

    async def _wait_for(self, query: asyncio.Task[Exhausted]) -> Exhausted:
        try:
            return await background.join(query, max(0, self._query_deadline - time.monotonic()))
        except DATABASE_ERRORS as error:
            raise refusal_for(error) from None

    async def _reserve(self, limits: Sequence[Limit], take: bool) -> Exhausted:
        # Remove them first: if the query's result is lost, they must not be released twice.
        previous = {limit.id: self._reservations.pop(limit.id, None) for limit in limits}
        reservations = await reserve(self._database, self._agent, previous, take=take)
        self._reservations |= reservations
        found = ((limit, reservations[limit.id]) for limit in limits if limit.id in reservations)
        return [(limit, reservation) for limit, reservation in found if reservation.is_exhausted]


def _refusal(exhausted: Exhausted) -> Refusal:
    limit, reservation = max(exhausted, key=lambda pair: pair[1].ends_at)
    wait = max(1, math.ceil(reservation.ends_at - time.monotonic()))
    message = f"Over the agent's limit of {limit}. Try again in {wait} s."
    # In the error too, since an element of a batch and a line on stdio have no header.
    data = {"retry_after": wait}
    return Refusal(Reason.RATE_LIMITED, message, data=data, retry_after=wait, role=limit.role)
