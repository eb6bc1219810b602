"""Choosing the transport and the era in which to connect to an upstream."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from gateway import background
from gateway.backends.mcp.compat import clients, translate
from gateway.backends.mcp.compat.clients import ClientEra
from gateway.backends.mcp.compat.legacy import LegacySession
from gateway.backends.mcp.compat.modern import ModernSession
from gateway.backends.mcp.errors import RejectedError, UpstreamError
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.backends.mcp.transports.base import Receiver, Transport
from gateway.config.upstream import UpstreamSection
from gateway.jsontext import JsonObject
from gateway.protocol.errors import UNSUPPORTED_VERSION, RemoteError

# The last two are what legacy SDKs answer to a request with no session or an unknown revision.
_WRONG_ERA_CODES = (UNSUPPORTED_VERSION, -32000, -32600)
_PROBE_TIMEOUT_SECONDS = 10


class ConnectionMode(NamedTuple):
    """A transport and an era that an upstream may support."""

    transport: Literal["stdio", "http", "sse"]
    is_modern: bool

    def new_session(
        self,
        make_transport: Callable[[Receiver], Transport],
        capabilities: JsonObject,
        *,
        is_shared: bool,
    ) -> UpstreamSession:
        session_class = ModernSession if self.is_modern else LegacySession
        is_http = self.transport == "http"
        return session_class(make_transport, capabilities, is_http=is_http, is_shared=is_shared)

    def client_capabilities(
        self, declared: JsonObject, era: ClientEra, *, roots: bool, is_shared: bool
    ) -> JsonObject:
        """Return the part of a client's capabilities to declare to the upstream."""
        return translate.client_capabilities(
            declared,
            # A legacy session that callers share would keep the roots of whoever came first.
            roots=roots and (self.is_modern or not is_shared),
            same_era=self.is_modern == (era is clients.MODERN),
        )

    def may_be_unsupported(self, error: UpstreamError) -> bool:
        """Return whether a handshake that failed with this error may succeed in another mode."""
        if isinstance(error, RejectedError):
            return True
        # Some legacy servers crash on a request that they do not know.
        return self.transport == "stdio" and self.is_modern and type(error) is UpstreamError


def candidate_modes(section: UpstreamSection, era: ClientEra) -> list[ConnectionMode]:
    """Return the modes to try, in order. The client's own era comes first."""
    eras = (True, False) if era is clients.MODERN else (False, True)
    if section.command:
        return [ConnectionMode("stdio", is_modern) for is_modern in eras]
    modes = [ConnectionMode("http", is_modern) for is_modern in eras]
    modes.append(ConnectionMode("sse", is_modern=False))
    return [mode for mode in modes if section.transport in (None, mode.transport)]


def check_era_after(error: RemoteError, session: UpstreamSession) -> None:
    """Probe the upstream in the background if the error suggests that its era has changed.

    The server behind a URL can be replaced by one of the other era.
    """
    if session.is_http and error.code in _WRONG_ERA_CODES:
        background.spawn(_abort_if_era_changed(session), "era check")


async def _abort_if_era_changed(session: UpstreamSession) -> None:
    with suppress(UpstreamError, TimeoutError):
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT_SECONDS):
                await session.probe()
        except RemoteError as remote:
            if isinstance(session, ModernSession) or remote.code == UNSUPPORTED_VERSION:
                session.abort(UpstreamError("has changed its revision"))
