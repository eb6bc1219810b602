"""Keeping a subscription to a category alive through an upstream's restart or a reload."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gateway.protocol.errors import Refusal, RemoteError

_MAX_DELAY_SECONDS = 30


async def keep_subscribed(listen: Callable[[bool], Awaitable[None]], *, min_delay: float) -> None:
    """Call `listen` again whenever it ends or is refused, until cancelled.

    Its argument says whether this is a retry. The delay doubles after each short attempt, and
    starts again from `min_delay` after a long one.
    """
    delay = 0.0
    while True:
        started = time.monotonic()
        with suppress(Refusal, RemoteError):
            await listen(delay > 0)
        was_short = time.monotonic() - started < _MAX_DELAY_SECONDS
        delay = min(delay * 2, _MAX_DELAY_SECONDS) if delay and was_short else min_delay
        await asyncio.sleep(delay)
