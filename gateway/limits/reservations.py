"""Counting calls in the database, a block at a time.

A call is counted before it runs, so a worker that dies can only waste calls, never add any.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row, select, update

from gateway.core.grant import PERIOD_SECONDS
from gateway.storage import Database
from gateway.storage.locks import lock_agent
from gateway.storage.tables import limits

_LARGEST_BLOCK = 1000


@dataclass(slots=True)
class Reservation:
    """What a worker last learnt of one limit, and the calls that it may still hand out."""

    calls: int  # the limit at that time
    window_start: int
    learnt_at: float  # on this worker's monotonic clock, as is `ends_at`
    ends_at: float
    is_spent: bool
    left: int = 0


async def reserve(
    database: Database, agent: str, held: Mapping[int, Reservation | None], *, take: bool
) -> dict[int, Reservation]:
    """Give back what is left of these limits' blocks, and with `take` count one call.

    The call counts under all of them, or if any is spent, under none.
    """
    # From before the question, so that a block ends no later than its window.
    began = time.monotonic()
    blocks = {}
    async with lock_agent(database, agent) as (connection, now):
        rows = (await connection.execute(select(limits).where(limits.c.id.in_(held)))).all()
        windows = [_window_without(held[row.id], row, now) for row in rows]
        take &= all(taken < row.calls for row, (_, taken) in zip(rows, windows, strict=True))
        for row, (start, taken) in zip(rows, windows, strict=True):
            ends_at = began + start + PERIOD_SECONDS[row.period] - now.timestamp()
            block = blocks[row.id] = Reservation(
                row.calls, start, began, ends_at, taken >= row.calls
            )
            if take:
                size = _block_size(row.calls, row.calls - taken)
                taken, block.left = taken + size, size - 1
            if (start, taken) != (row.window_start, row.taken):
                count = update(limits).filter_by(id=row.id).values(window_start=start, taken=taken)
                await connection.execute(count)
    return blocks


def current_window(row: Row[Any], now: datetime) -> tuple[int, int]:
    """Its start and its count. A clock that steps back opens no window a second time."""
    seconds = PERIOD_SECONDS[row.period]
    start = int(now.timestamp()) // seconds * seconds
    return (start, 0) if start > row.window_start else (row.window_start, row.taken)


def _window_without(block: Reservation | None, row: Row[Any], now: datetime) -> tuple[int, int]:
    start, taken = current_window(row, now)
    return start, taken - (block.left if block and block.window_start == start else 0)


def _block_size(calls: int, free: int) -> int:
    """Blocks shrink near the end, so that little is stranded on a worker that falls idle."""
    return max(1, min(calls // 100, free // 10, _LARGEST_BLOCK))
