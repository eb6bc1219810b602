"""Making up for a `roots/list` that came when no client could be asked.

Older servers ask once, as their session begins, and again only if they hear of a change. So the
next call first gets the roots from its client, and then tells the server that they have changed.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.jsontext import JsonObject
from gateway.protocol import envelope

_ASKING_SECONDS = 2
_APPLYING_SECONDS = 0.1  # a server does not say when it has taken them in


class MissedRoots:
    def __init__(self, notify: Callable[[JsonObject], Awaitable[None]]) -> None:
        self.is_owed = False
        self._notify = notify
        self._cached: JsonObject | None = None
        self._taken = asyncio.Event()

    async def make_up(self, audience: ClientChannel) -> None:
        response = await audience.ask("roots/list", {})
        self.is_owed = False
        if "result" not in response:
            return
        self._cached = response
        self._taken.clear()
        try:
            await self._notify(envelope.notification_message("notifications/roots/list_changed"))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._taken.wait(), _ASKING_SECONDS)
                await asyncio.sleep(_APPLYING_SECONDS)
        finally:
            self._cached = None

    async def answer(self, ask: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        if self._cached is not None:
            self._taken.set()
            return self._cached
        response: JsonObject = {}
        try:
            response = await ask()
        finally:
            self.is_owed = "result" not in response
        return response
