"""Reserving calls in the database, many at a time.

A call is counted before it runs, so a worker that dies can only waste calls, never add any.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row, Select, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.clock import MAX_SKEW_SECONDS
from gateway.core.grant import PERIOD_SECONDS
from gateway.storage import Database
from gateway.storage.locks import lock_agent
from gateway.storage.portable import upsert
from gateway.storage.tables import limits, role_limit_counts, role_limits

_MAX_RESERVATION = 1000


@dataclass(slots=True)
class Reservation:
    """The state of one limit as a worker last read it, and the calls that it has reserved."""

    calls: int  # the limit at that time
    window_start: int
    read_at: float  # on this worker's monotonic clock, as is `ends_at`
    ends_at: float
    is_exhausted: bool
    remaining: int = 0


async def reserve(
    database: Database, agent: str, previous: Mapping[int, Reservation | None], *, take: bool
) -> dict[int, Reservation]:
    """Release the unused calls of earlier reservations, and with `take` count one call.

    The call counts under all of the limits or, if any is exhausted, under none.
    """
    # Read before the query, so that a reservation ends no later than its window.
    began = time.monotonic()
    reservations = {}
    async with lock_agent(database, agent) as (connection, now):
        rows = await _read_counts(connection, agent, previous)
        windows = [_window_after_release(previous[row.id], row, now) for row in rows]
        take &= all(taken < row.calls for row, (_, taken) in zip(rows, windows, strict=True))
        for row, (start, taken) in zip(rows, windows, strict=True):
            ends_at = began + start + PERIOD_SECONDS[row.period] - now.timestamp()
            reservation = reservations[row.id] = Reservation(
                row.calls, start, began, ends_at, taken >= row.calls
            )
            if take:
                size = _reservation_size(row.calls, row.calls - taken)
                taken, reservation.remaining = taken + size, size - 1
            if (start, taken) != (row.window_start, row.taken):
                await _write_count(connection, agent, row.id, window_start=start, taken=taken)
    return reservations


def role_limits_counted_for(agent: str) -> Select[*tuple[Any, ...]]:
    """Select roles' limits with one agent's counts, and with their ids as `Limit` has them."""
    limit, count = role_limits.c, role_limit_counts.c
    is_agents = (count.limit_id == limit.id) & (count.agent == agent)
    return select(
        (-limit.id).label("id"),
        limit.role,
        limit.pattern,
        limit.period,
        limit.calls,
        func.coalesce(count.window_start, 0).label("window_start"),
        func.coalesce(count.taken, 0).label("taken"),
    ).select_from(role_limits.outerjoin(role_limit_counts, is_agents))


async def _read_counts(
    connection: AsyncConnection, agent: str, ids: Collection[int]
) -> list[Row[Any]]:
    rows: list[Row[Any]] = []
    if own := [one for one in ids if one > 0]:
        rows += await connection.execute(select(limits).where(limits.c.id.in_(own)))
    if of_roles := [-one for one in ids if one < 0]:
        query = role_limits_counted_for(agent).where(role_limits.c.id.in_(of_roles))
        rows += await connection.execute(query)
    return rows


async def _write_count(
    connection: AsyncConnection, agent: str, limit_id: int, **count: int
) -> None:
    if limit_id > 0:
        await connection.execute(update(limits).filter_by(id=limit_id).values(count))
    else:
        new = upsert(connection, role_limit_counts).values(agent=agent, limit_id=-limit_id, **count)
        await connection.execute(
            new.on_conflict_do_update(index_elements=["agent", "limit_id"], set_=count)
        )


def current_window(row: Row[Any], now: datetime) -> tuple[int, int]:
    """Return the window's start and count.

    After a small step back of the clock, the stored window goes on, so that none opens twice. One
    that is far ahead came from a wrong clock, and its calls count in the present window.
    """
    seconds = PERIOD_SECONDS[row.period]
    start = int(now.timestamp()) // seconds * seconds
    if start > row.window_start:
        return start, 0
    is_far_ahead = row.window_start - now.timestamp() > max(MAX_SKEW_SECONDS, seconds / 10)
    return start if is_far_ahead else row.window_start, row.taken


def _window_after_release(
    reservation: Reservation | None, row: Row[Any], now: datetime
) -> tuple[int, int]:
    start, taken = current_window(row, now)
    unused = reservation.remaining if reservation and reservation.window_start == start else 0
    return start, max(0, taken - unused)  # a wrong clock may have reset the count meanwhile


def _reservation_size(calls: int, free: int) -> int:
    """Reserve fewer calls near the limit, so that few are wasted on a worker that goes idle."""
    return max(1, min(calls // 100, free // 10, _MAX_RESERVATION))
