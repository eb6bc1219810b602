"""Recovering from a `roots/list` that arrived when no client could answer it.

Legacy servers request roots once, as their session begins, and again only when notified of a
change. So the next call first gets the roots from its client, and then sends that notification.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.jsontext import JsonObject
from gateway.protocol import envelope

_REQUEST_TIMEOUT_SECONDS = 2
_APPLY_SECONDS = 0.1  # a server does not confirm that it has applied the roots


class RootsResponder:
    """Answers an upstream's `roots/list`, and makes it repeat one that no client answered."""

    def __init__(self, notify: Callable[[JsonObject], Awaitable[None]]) -> None:
        self.was_missed = False
        self._notify = notify
        self._cached: JsonObject | None = None
        self._requested = asyncio.Event()

    async def resend(self, channel: ClientChannel) -> None:
        """Get the roots from this client, and make the upstream request them again."""
        response = await channel.request("roots/list", {})
        self.was_missed = False
        if "result" not in response:
            return
        self._cached = response
        self._requested.clear()
        try:
            await self._notify(envelope.notification_message("notifications/roots/list_changed"))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._requested.wait(), _REQUEST_TIMEOUT_SECONDS)
                await asyncio.sleep(_APPLY_SECONDS)
        finally:
            self._cached = None

    async def respond(self, request_roots: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        if self._cached is not None:
            self._requested.set()
            return self._cached
        response: JsonObject = {}
        try:
            response = await request_roots()
        finally:
            self.was_missed = "result" not in response
        return response
