"""Counting the memory of large answers, from their first bytes until the client has read them.

An answer that is still at an HTTP upstream waits there for room. One that is already in memory
cannot wait without using that memory, so it is dropped if there is no room.
"""

from gateway import jsontext
from gateway.core.memory_budget import MemoryBudget, Reservation
from gateway.core.tool import ToolFailure
from gateway.protocol.errors import Refusal

SMALL_ANSWER_BYTES = 256 * 1024  # this much of each request's answers is not counted

NO_ROOM = "too many large answers are waiting to be read (limits.answer_bytes_in_flight)"


class AnswerMemory:
    """The part of a worker's budget that the answers to one request hold."""

    _size = 0  # of the results that the request has so far
    _covered = 0  # more than the reservations hold, if one answer exceeds the owner's whole share
    _reservations: tuple[Reservation, ...] = ()
    _downloads = 0
    _is_closed = False

    def __init__(self, budget: MemoryBudget, agent: str | None, total: int) -> None:
        self._budget = budget
        self._agent = agent
        self._total = total

    async def begin_download(self, max_bytes: int, timeout: float) -> Reservation:
        """Wait for room to receive an upstream's answer. Raises ToolFailure if there is none."""
        holding = sum(reservation.amount for reservation in self._reservations)
        try:
            granted = await self._budget.acquire(
                self._agent, max_bytes, self._total, timeout, holding
            )
        except Refusal:
            raise _result_dropped() from None
        self._downloads += 1
        return granted

    def end_download(self, reservation: Reservation, size: int) -> None:
        """Keep as much of a download's reservation as the answer turned out to need."""
        self._downloads -= 1
        if self._is_closed:  # a suspended call outlives its first request
            self._budget.release(reservation)
        else:
            self._budget.release(reservation, keep=size)
            self._reservations += (reservation,)
            self._covered += size

    def make_room(self, result: object) -> int:
        """Reserve room for one more result, and return its size. Raises ToolFailure."""
        try:
            size = len(jsontext.encode(result))
        except (RecursionError, UnicodeError):
            return 0  # it cannot be sent either
        if not self._cover(self._size + size):
            raise _result_dropped()
        return size

    def add(self, result: object) -> None:
        """Count a result as a part of the response. Raises ToolFailure if there is no room."""
        self._size += self.make_room(result)

    def hold_response(self, size: int) -> bool:
        """Reserve room for the encoded response. Return False if there is none."""
        # Plain HTTP repeats a part of the result, which was accepted and logged without that.
        return self._cover(size, force=size <= 2 * self._size)

    def hold_message(self, size: int, *, force: bool) -> Reservation | None:
        """Reserve room for a stream's message, until `release`. Return None if there is none."""
        force = force or self._downloads > 0 or size <= self._covered  # it has waited for room
        return self._budget.try_acquire(self._agent, size, self._total, force=force)

    def release(self, reservation: Reservation) -> None:
        self._budget.release(reservation)

    def close(self) -> int:
        """Release everything, and return the number of bytes that were counted."""
        self._is_closed = True
        for reservation in self._reservations:
            self._budget.release(reservation)
        self._reservations = ()
        return self._covered

    def _cover(self, size: int, *, force: bool = False) -> bool:
        missing = size - self._covered
        if missing <= SMALL_ANSWER_BYTES or self._is_closed:
            return True
        # A request that is alone may exceed the share, as a single answer may.
        held = sum(reservation.amount for reservation in self._reservations)
        force = force or 0 < held == self._budget.held_by(self._agent)
        reservation = self._budget.try_acquire(self._agent, missing, self._total, force=force)
        if reservation is not None:
            self._reservations += (reservation,)
            self._covered = size
        return reservation is not None


def _result_dropped() -> ToolFailure:
    message = (
        f"The call ran, but its result was dropped: {NO_ROOM}. "
        "Read your earlier answers, and repeat the call only if it is safe to run twice."
    )
    return ToolFailure("tool_error", message)
