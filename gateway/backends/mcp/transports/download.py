"""Receiving an HTTP upstream's answer within its caller's share of the memory budget."""

import time
from typing import Self

from gateway.backends.mcp.sessions.pending import PendingRequest
from gateway.core.answer_memory import SMALL_ANSWER_BYTES
from gateway.core.memory_budget import Reservation


class Download:
    """One response from an upstream, which waits for room once it turns out to be large."""

    _reservation: Reservation | None = None
    _size = 0  # of its largest message

    def __init__(self, pending: PendingRequest | None, max_bytes: int) -> None:
        self._channel = pending.channel if pending else None
        self._max_bytes = max_bytes

    async def grow_to(self, size: int) -> None:
        """Note the size of the message so far. Raises ToolFailure if no room is found for it."""
        channel, self._size = self._channel, max(size, self._size)
        if size <= SMALL_ANSWER_BYTES or self._reservation is not None:
            return
        if channel and channel.answer_memory and channel.deadline:
            # The other half is left for reading, or the upstream would be blamed for a timeout.
            timeout = (channel.deadline.at - time.monotonic()) / 2
            self._reservation = await channel.answer_memory.begin_download(self._max_bytes, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._reservation and self._channel and self._channel.answer_memory:
            self._channel.answer_memory.end_download(self._reservation, self._size)
