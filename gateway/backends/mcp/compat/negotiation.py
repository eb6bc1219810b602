"""Choosing the transport and the era in which to connect to an upstream."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.backends.mcp.transports.base import Receiver, Transport
from gateway.config.upstream import UpstreamSection
from gateway.jsontext import JsonObject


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
        return UpstreamSession(
            make_transport,
            capabilities,
            is_modern=self.is_modern,
            is_http=self.transport == "http",
            is_shared=is_shared,
        )


def candidate_modes(section: UpstreamSection, *, modern_first: bool) -> list[ConnectionMode]:
    eras = (modern_first, not modern_first)
    if section.command:
        return [ConnectionMode("stdio", era) for era in eras]
    modes = [*(ConnectionMode("http", era) for era in eras), ConnectionMode("sse", False)]
    return [mode for mode in modes if section.transport in (None, mode.transport)]
