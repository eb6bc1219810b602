"""What is known about a caller and its request, whichever entrance it came through."""

import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Struct, field

from gateway.core.principal import ANONYMOUS, Principal
from gateway.jsontext import JsonObject
from gateway.locales import Locale


class Channel(Protocol):
    """The way to a client before its answer is ready."""

    @property
    def can_stream(self) -> bool: ...

    @property
    def is_streaming(self) -> bool:
        """Whether part of the answer has left already."""

    async def send(self, message: JsonObject) -> None:
        """Deliver a notification or a request. Dropped if the client cannot take it."""

    async def closed(self) -> None:
        """Return when the client has gone."""


class RequestSender(Protocol):
    async def ask(self, context: "RequestContext", method: str, params: JsonObject) -> JsonObject:
        """Send the client a request, and return its response."""


@dataclass(frozen=True, slots=True)
class Session:
    """What a client said in `initialize`."""

    id: str
    revision: str
    client: str | None
    capabilities: JsonObject


class LoggedCalls(Struct):
    """The log's rows for one request. A batch has several."""

    call_ids: list[str] = field(default_factory=list)
    pending: bool = False  # some row is not committed yet


class RequestContext(Struct):
    entrance: str
    category: str | None  # the one addressed, if any
    key: str | None = None
    acting_as: str | None = None  # an agent's name, where the gateway itself vouches for it
    address: str | None = None
    locale: Locale = "en"
    headers: Mapping[str, str] | None = None  # None off HTTP
    channel: Channel | None = None
    parent_id: str | None = None  # the run or the replayed call that this belongs to
    actor: str | None = None  # the operator behind it, if it is not the agent's own doing
    read_only: bool = False  # it may call only tools that change nothing
    for_anonymous: bool = False  # part of a run that a caller with no key asked for
    arrived: float = field(default_factory=time.perf_counter)
    request_began: float = field(default_factory=time.monotonic)  # the same for a whole batch
    until_gone: Callable[[], Coroutine[Any, Any, None]] | None = None  # its connection has closed
    logged: LoggedCalls = field(default_factory=LoggedCalls)

    # Set by the pipeline.
    principal: Principal = ANONYMOUS

    # Set from the MCP message.
    revision: str | None = None
    client: str | None = None
    capabilities: JsonObject | None = None
    session: Session | None = None
    request_sender: RequestSender | None = None

    # Set at /mcp, which addresses no category.
    routed_to: str | None = None  # the category that the request turned out to be for
    uri_prefix: str = ""  # what the client put before the server's own URI

    def __repr__(self) -> str:
        """Without the key and the headers."""
        return f"Visit({self.entrance!r}, {self.category!r}, agent={self.principal.agent!r})"
