"""Sharing a worker's memory among large requests. Small ones never come here."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from gateway.protocol.errors import Reason, Refusal

_MAX_WAITING = 256  # for each owner; a waiting request holds what its socket has delivered


@dataclass(slots=True, eq=False)
class Claim:
    owner: str | None  # an agent, or None for all callers with no key together
    amount: int
    total: int  # the size of the budget when it asked, since settings may be reloaded
    granted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def share(self) -> int:
        return self.total // (4 if self.owner is None else 2)


class Budget:
    """An agent may hold half of it, and callers with no key a quarter between them.

    Whoever holds least goes next, so one owner's queue does not stand in another's way.
    """

    def __init__(self) -> None:
        self._held: Counter[str | None] = Counter()
        self._waiting: dict[str | None, list[Claim]] = {}

    async def take(self, owner: str | None, amount: int, total: int, seconds: float) -> Claim:
        """Wait for room. More than the owner's share counts as all of that share."""
        if len(self._waiting.get(owner, ())) >= _MAX_WAITING:
            raise _no_room()
        claim = Claim(owner, amount, total)
        claim.amount = min(amount, claim.share)
        self._waiting.setdefault(owner, []).append(claim)
        self._grant()
        try:
            async with asyncio.timeout(seconds):
                await claim.granted.wait()
        except BaseException as error:
            self.give_back(claim)
            if isinstance(error, TimeoutError):
                raise _no_room() from None
            raise
        return claim

    def give_back(self, claim: Claim, keep: int = 0) -> None:
        if not claim.granted.is_set():
            self._leave_queue(claim)
        elif keep < claim.amount:
            self._held -= Counter({claim.owner: claim.amount - keep})
            claim.amount = keep
        self._grant()

    def _grant(self) -> None:
        while True:
            firsts = (queue[0] for queue in self._waiting.values())
            ready = [one for one in firsts if self._held[one.owner] + one.amount <= one.share]
            claim = min(ready, key=lambda one: self._held[one.owner], default=None)
            if claim is None or self._held.total() + claim.amount > claim.total:
                return
            self._leave_queue(claim)
            self._held[claim.owner] += claim.amount
            claim.granted.set()

    def _leave_queue(self, claim: Claim) -> None:
        queue = self._waiting.pop(claim.owner)
        queue.remove(claim)
        if queue:
            self._waiting[claim.owner] = queue  # now last among equals


def _no_room() -> Refusal:
    message = "Too many large requests are under way (limits.bytes_in_flight). Try again shortly."
    return Refusal(Reason.RATE_LIMITED, message, retry_after=1)
