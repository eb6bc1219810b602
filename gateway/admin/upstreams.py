"""Finding out how every configured upstream is doing now."""

import asyncio
from collections.abc import Mapping
from dataclasses import asdict

from gateway.backends.mcp.backend import McpBackend
from gateway.backends.mcp.health import UpstreamStatus, stored_statuses
from gateway.config import Settings
from gateway.core.backend import Backend
from gateway.jsontext import JsonObject
from gateway.protocol import revisions
from gateway.storage import Database

_TIMEOUT_SECONDS = 20


async def survey(
    settings: Settings, backends: Mapping[str, Backend], database: Database
) -> list[JsonObject]:
    """The last error may be one that a running server met earlier."""
    upstreams = [backend for backend in backends.values() if isinstance(backend, McpBackend)]
    await asyncio.gather(*(one.probe(revisions.MODERN, _TIMEOUT_SECONDS) for one in upstreams))
    answered_on = {backend.name: backend.detected_transport for backend in upstreams}
    return await last_seen(settings, database, answered_on)


async def last_seen(
    settings: Settings, database: Database, answered_on: Mapping[str, str | None] = {}
) -> list[JsonObject]:
    """Each upstream as any worker last found it. This connects to none."""
    statuses = await stored_statuses(database)
    return [
        asdict(statuses.get(name) or UpstreamStatus(name))
        | {"transport": "stdio" if section.command else section.transport or "http"}
        | ({"transport": found} if (found := answered_on.get(name)) else {})
        | ({} if section.enabled else {"state": "disabled"})
        for name, section in settings.upstreams.items()
    ]


async def look_afresh(backend: Backend | None) -> str | None:
    """List an upstream's tools in both eras, so that its pins are current. Gives any trouble."""
    if not isinstance(backend, McpBackend):
        return "is disabled"
    for revision in (revisions.NEWEST_LEGACY, revisions.MODERN):
        if error := await backend.probe(revision, _TIMEOUT_SECONDS):
            return error
    return None


async def look_if_unseen(backend: Backend | None) -> None:
    """List the tools of an upstream that nobody has listed yet."""
    if isinstance(backend, McpBackend) and await backend.known_tools() is None:
        await backend.probe(revisions.NEWEST_LEGACY, _TIMEOUT_SECONDS)
