"""Parsing a client's lines, and pausing the input while too many are unanswered."""

import asyncio
from dataclasses import dataclass
from typing import Any

from gateway.config.models import Limits
from gateway.protocol import envelope
from gateway.protocol.errors import Reason, Refusal
from gateway.protocol.splitting import Line

# Reading continues beyond the running requests, since a cancellation or a response may be next.
_MAX_PENDING = 1024
_MAX_PENDING_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class ParsedLine:
    """What a line holds, or as much as could be read of one that is refused."""

    payload: Any
    size: int
    refusal: Refusal | None = None  # why it could not be read
    is_cut: bool = False  # `payload` is only part of the line


def parse_line(line: Line, limits: Limits) -> ParsedLine:
    try:
        if line.too_long:
            message = f"The line is longer than {limits.body_bytes} bytes (limits.body_bytes)."
            raise Refusal(Reason.TOO_LARGE, message)
        envelope.count_values(line.text, limits.values, limits.nesting)
        return ParsedLine(envelope.parse_body(line.text, limits.nesting), len(line.text))
    except Refusal as refusal:
        start = line.text[: envelope.PARTIAL_PARSE_BYTES]
        payload, is_cut = envelope.parse_refused(start, limits.nesting)
        return ParsedLine(payload, len(start), refusal, is_cut)


class Backlog:
    """Counts the lines that are unanswered, and their bytes."""

    def __init__(self) -> None:
        self._lines = self._bytes = 0
        self._shrank = asyncio.Event()

    async def add(self, task: asyncio.Task[None], size: int) -> None:
        """Count a line until its task ends, and return once there is room for another."""
        self._lines += 1
        self._bytes += size
        task.add_done_callback(lambda _: self._remove(size))
        while self._lines >= _MAX_PENDING or self._bytes >= _MAX_PENDING_BYTES:
            self._shrank.clear()
            await self._shrank.wait()

    def _remove(self, size: int) -> None:
        self._lines -= 1
        self._bytes -= size
        self._shrank.set()
