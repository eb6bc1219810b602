"""One worker's part of the limits: handing out reserved calls, and reserving more."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress

from gateway import background
from gateway.core.grant import Limit
from gateway.limits.reservations import Reservation, reserve
from gateway.protocol.errors import Reason, Refusal, database_unavailable
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.locks import TIMEOUT_SECONDS

_REFUSING_SECONDS = 1  # without asking again: another worker may yet give calls back
_CLOSING_SECONDS = 2

Spent = list[tuple[Limit, Reservation]]


class RateLimiter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._accounts: dict[str, AgentLimiter] = {}

    def for_agent(self, agent: str) -> "AgentLimiter":
        if agent not in self._accounts:
            self._accounts[agent] = AgentLimiter(self._database, agent)
        return self._accounts[agent]

    async def close(self) -> None:
        closing = background.share(self._give_back(), "unused calls")
        with suppress(*DATABASE_ERRORS):
            await background.join(closing, _CLOSING_SECONDS)
        closing.cancel()

    async def _give_back(self) -> None:
        for account in self._accounts.values():
            await account.give_back()


class AgentLimiter:
    """One agent's blocks. It has one query under way at most, however many calls wait."""

    def __init__(self, database: Database, agent: str) -> None:
        self._database = database
        self._agent = agent
        self._blocks: dict[int, Reservation] = {}
        self._line = asyncio.Lock()
        self._query: asyncio.Task[Spent] | None = None
        self._query_deadline = 0.0

    def take_reserved(self, limits: Sequence[Limit]) -> bool:
        """Count a call if that needs no query. Raises if a limit is known to be spent."""
        if not self._has_reserved(limits):
            return False
        for limit in limits:
            self._blocks[limit.id].left -= 1
        return True

    async def take(self, limits: Sequence[Limit]) -> None:
        """Count a call under all of these limits, or raise and count it under none."""
        await self._ask(limits, take=True)

    async def require_capacity(self, limits: Sequence[Limit]) -> None:
        """Raise as `take` would, and count nothing."""
        if not self._has_reserved(limits):
            await self._ask(limits, take=False)

    async def give_back(self) -> None:
        blocks, self._blocks = self._blocks, {}
        now = time.monotonic()
        if unused := {key: b for key, b in blocks.items() if b.left and now < b.ends_at}:
            await reserve(self._database, self._agent, unused, take=False)

    def _has_reserved(self, limits: Sequence[Limit]) -> bool:
        now = time.monotonic()
        usable, spent = 0, []
        for limit in limits:
            block = self._blocks.get(limit.id)
            if block is None or now >= block.ends_at:
                continue
            is_recent = now < block.learnt_at + _REFUSING_SECONDS
            if block.left and block.calls <= limit.calls:  # not if it was lowered since
                usable += 1
            elif block.is_spent and is_recent and block.calls >= limit.calls:
                spent.append((limit, block))
        if spent:
            raise _over(spent)
        return usable == len(limits)

    async def _ask(self, limits: Sequence[Limit], *, take: bool) -> None:
        async with self._line:
            if self._query is not None and not self._query.done():
                await self._answer(self._query)  # its caller gave up, or left
            if self.take_reserved(limits) if take else self._has_reserved(limits):
                return
            # All of them, even those with calls in hand, so that one transaction decides.
            self._query = background.share(self._reserve(limits, take), "reservation")
            self._query_deadline = time.monotonic() + TIMEOUT_SECONDS
            if spent := await self._answer(self._query):
                raise _over(spent)

    async def _answer(self, query: asyncio.Task[Spent]) -> Spent:
        try:
            return await background.join(query, max(0, self._query_deadline - time.monotonic()))
        except DATABASE_ERRORS:
            raise database_unavailable() from None

    async def _reserve(self, limits: Sequence[Limit], take: bool) -> Spent:
        # Forgotten first: if the answer is lost, they must not be given back again.
        held = {limit.id: self._blocks.pop(limit.id, None) for limit in limits}
        blocks = await reserve(self._database, self._agent, held, take=take)
        self._blocks |= blocks
        found = ((limit, blocks[limit.id]) for limit in limits if limit.id in blocks)
        return [(limit, block) for limit, block in found if block.is_spent]


def _over(spent: Spent) -> Refusal:
    limit, block = max(spent, key=lambda pair: pair[1].ends_at)
    wait = max(1, math.ceil(block.ends_at - time.monotonic()))
    message = f"Over the agent's limit of {limit}. Try again in {wait} s."
    # In the error too, since an element of a batch and a line on stdio have no header.
    return Refusal(Reason.RATE_LIMITED, message, data={"retry_after": wait}, retry_after=wait)
