"""Sharing a worker's memory among large requests, or large answers. Small ones bypass it."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from gateway.protocol.errors import Reason, Refusal

_MAX_WAITING = 256  # for each owner; a waiting request holds what its socket has delivered


@dataclass(slots=True, eq=False)
class Reservation:
    """The part of a budget that one request holds or waits for."""

    owner: str | None  # an agent, or None for all anonymous callers together
    amount: int
    total: int  # the size of the budget at the time, since settings may be reloaded
    granted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def share(self) -> int:
        return self.total // (4 if self.owner is None else 2)


class MemoryBudget:
    """A fair semaphore: an agent may hold half, and all anonymous callers together a quarter.

    The owner that holds the least is served next, so one owner's queue does not block another's.
    """

    def __init__(self) -> None:
        self._held: Counter[str | None] = Counter()
        self._held_by_waiting: Counter[str | None] = Counter()
        self._waiting: dict[str | None, list[Reservation]] = {}

    def held_by(self, owner: str | None) -> int:
        return self._held[owner]

    async def acquire(
        self, owner: str | None, amount: int, total: int, timeout: float, holding: int = 0
    ) -> Reservation:
        """Wait for capacity. An amount above the owner's share counts as all of that share.

        `holding` is what the same request holds already. Such requests could wait for each other
        for ever, so each goes first in the queue, and is refused if the others leave it no room.
        """
        if len(self._waiting.get(owner, ())) >= _MAX_WAITING:
            raise _over_capacity()
        reservation = Reservation(owner, amount, total)
        reservation.amount = min(amount, max(reservation.share - holding, 0))
        blocked = self._held_by_waiting[owner]
        if holding and blocked and blocked + holding + reservation.amount > reservation.share:
            raise _over_capacity()
        queue = self._waiting.setdefault(owner, [])
        queue.insert(0 if holding else len(queue), reservation)
        self._held_by_waiting += Counter({owner: holding})
        self._grant()
        try:
            async with asyncio.timeout(timeout):
                await reservation.granted.wait()
        except BaseException as error:
            self.release(reservation)
            if isinstance(error, TimeoutError):
                raise _over_capacity() from None
            raise
        finally:
            self._held_by_waiting -= Counter({owner: holding})
        return reservation

    def try_acquire(
        self, owner: str | None, amount: int, total: int, *, force: bool = False
    ) -> Reservation | None:
        """Take capacity at once, ahead of any queue. Return None if there is none."""
        reservation = Reservation(owner, amount, total)
        amount = reservation.amount = min(amount, reservation.share)
        is_full = self._held.total() + amount > total
        if not force and (is_full or self._held[owner] + amount > reservation.share):
            return None
        self._held[owner] += amount
        reservation.granted.set()
        return reservation

    def release(self, reservation: Reservation, keep: int = 0) -> None:
        if not reservation.granted.is_set():
            self._leave_queue(reservation)
        elif keep < reservation.amount:
            self._held -= Counter({reservation.owner: reservation.amount - keep})
            reservation.amount = keep
        self._grant()

    def _grant(self) -> None:
        while True:
            heads = (queue[0] for queue in self._waiting.values())
            ready = [one for one in heads if self._held[one.owner] + one.amount <= one.share]
            reservation = min(ready, key=lambda one: self._held[one.owner], default=None)
            if reservation is None or self._held.total() + reservation.amount > reservation.total:
                return
            self._leave_queue(reservation)
            self._held[reservation.owner] += reservation.amount
            reservation.granted.set()

    def _leave_queue(self, reservation: Reservation) -> None:
        queue = self._waiting.pop(reservation.owner)
        queue.remove(reservation)
        if queue:
            self._waiting[reservation.owner] = queue  # now last among equals


def _over_capacity() -> Refusal:
    message = "Too many large requests are under way (limits.bytes_in_flight). Try again shortly."
    return Refusal(Reason.RATE_LIMITED, message, retry_after=1)
