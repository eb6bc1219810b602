"""One conversation with a server, in one era: a session, a child process, or a stateless client."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from gateway import background
from gateway.backends.mcp.errors import RejectedError, SessionExpiredError, UpstreamError
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.pending import PendingRequest
from gateway.backends.mcp.sessions.router import Router
from gateway.backends.mcp.sessions.subscribers import Subscribers
from gateway.backends.mcp.transports.base import Receiver, Transport
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import envelope, modern, revisions
from gateway.protocol.errors import RemoteError
from gateway.version import __version__

_CLIENT_INFO = {"name": "mcp-category-gateway", "version": __version__}
_NOTIFY_SECONDS = 5


class UpstreamSession:
    def __init__(
        self,
        make_transport: Callable[[Receiver], Transport],
        capabilities: JsonObject,
        *,
        is_modern: bool,
        is_http: bool,
        is_shared: bool,
    ) -> None:
        self.is_modern = is_modern
        self.is_http = is_http
        self.capabilities = capabilities  # the client's, as the server is told them
        self.listeners = Subscribers(is_shared=is_shared)
        self.router = Router(
            capabilities, self.listeners, self.notify, self._tools_changed, self.lose
        )
        self.revision = revisions.MODERN
        self.introduction: JsonObject = {}  # the server's answer to the handshake
        self.log_level: str | None = None  # as last set on an older server
        self.tools_version = 0  # raised whenever the server's tools may have changed
        self.fault: UpstreamError | None = None  # why it ended
        self.used_at = time.monotonic()
        self._transport = make_transport(self.router)
        self._last_id = 0
        self._session: asyncio.Task[None] | None = None  # begins or renews an older session
        self._closing: asyncio.Task[None] | None = None

    def offers(self, capability: str) -> JsonObject | None:
        offered = as_object(self.introduction.get("capabilities")).get(capability)
        return None if offered is None else as_object(offered)

    async def open(self) -> None:
        """Shake hands. Raises RejectedError if the server does not speak this era."""
        await self._transport.open()
        try:
            await (self._discover() if self.is_modern else self._initialize())
        except RemoteError as remote:
            raise RejectedError(f"refused the handshake (error {str(remote.code)[:10]})") from None

    def request(
        self,
        method: str,
        params: JsonObject,
        audience: ClientChannel | None = None,
        headers: Mapping[str, str] = {},
    ) -> Coroutine[Any, Any, JsonObject]:
        """The result. Raises the server's RemoteError, or a Fault."""
        return self._exchange(method, params, audience, headers, in_session=not self.is_modern)

    async def notify(self, message: JsonObject) -> None:
        """Send a notification or a response, whose loss nobody can be told of."""
        with suppress(UpstreamError, TimeoutError):
            async with asyncio.timeout(_NOTIFY_SECONDS):
                if self.fault is None:
                    await self._transport.send(message)

    async def begin_session(self) -> asyncio.Task[None]:
        """Put off until a client is there, since servers ask for roots as soon as it is done."""
        if self._session is None:
            self._session = self._session_task(self._announce())
        session = self._session
        if not session.done():
            await asyncio.wait([session])  # if it fails or is cancelled, the link has a fault
        return session

    def lose(self, fault: UpstreamError) -> None:
        if self.fault is None:
            self.fault = fault
            self.router.end(fault)
            self.listeners.end()
            self._closing = background.spawn(self._shut_down(), "link close")

    async def close(self) -> None:
        self.lose(UpstreamError("was disconnected"))
        assert self._closing is not None
        await asyncio.wait([self._closing])

    async def _shut_down(self) -> None:
        await background.stop(self._session)
        await self._transport.close()

    async def _discover(self) -> None:
        discovery = background.share(self._exchange("server/discover", {}), "discovery")
        try:
            if not self.is_http:
                await self._notice_if_ignored(discovery)
            self.introduction = await background.join(discovery, None)
        finally:
            discovery.cancel()
        versions = self.introduction.get("supportedVersions")
        if not isinstance(versions, list) or revisions.MODERN not in versions:
            raise RejectedError(f"does not speak {revisions.MODERN}")

    async def _notice_if_ignored(self, discovery: asyncio.Task[JsonObject]) -> None:
        """A slow start and an older server that ignores the request look alike, until a ping."""
        await asyncio.wait([discovery], timeout=2)
        if discovery.done():
            return
        ping = background.share(self._exchange("ping", {}), "ping")
        await asyncio.wait([discovery, ping], timeout=10, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([discovery], timeout=1)
        ping.cancel()
        if not discovery.done():
            raise RejectedError("ignored server/discover")

    async def _initialize(self) -> None:
        hello = {
            "protocolVersion": revisions.NEWEST_LEGACY,
            "capabilities": self.capabilities,
            "clientInfo": _CLIENT_INFO,
        }
        introduction = await self._exchange("initialize", hello)
        revision = introduction.get("protocolVersion")
        if not (isinstance(revision, str) and revision.isascii() and revision.isprintable()):
            raise RejectedError("named no revision in its handshake")
        self.introduction, self.revision = introduction, revision[:20]
        self._transport.agree_on(self.revision)

    async def _announce(self) -> None:
        await self._transport.listen(self._start_renewal)
        await self.notify(envelope.notification_message("notifications/initialized"))

    def _start_renewal(self) -> None:
        if self.fault is None and (self._session is None or self._session.done()):
            self._session = self._session_task(self._renew())

    async def _renew(self) -> None:
        await self._transport.renew()
        await self._initialize()
        await self._announce()
        self._tools_changed()
        with suppress(RemoteError):
            if self.log_level is not None:
                await self._exchange("logging/setLevel", {"level": self.log_level})
            for uri in self.listeners.uris():
                await self._exchange("resources/subscribe", {"uri": uri})

    def _session_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def or_lose() -> None:
            try:
                async with asyncio.timeout(30):
                    await work
            except (UpstreamError, RemoteError, TimeoutError):
                self.lose(UpstreamError("could not renew its session"))

        return background.spawn(or_lose(), "upstream session")

    async def _exchange(
        self,
        method: str,
        params: JsonObject,
        audience: ClientChannel | None = None,
        headers: Mapping[str, str] = {},
        *,
        in_session: bool = False,
    ) -> JsonObject:
        self._last_id += 1
        pending = self.router.pending_requests[self._last_id] = PendingRequest(
            self._last_id, audience
        )
        message = envelope.request_message(pending.id, method, self._with_meta(params, pending))
        if self.is_modern and self.is_http:
            headers = {**headers, **modern.request_headers(method, params)}
        try:
            await (self._send_in_session if in_session else self._send)(message, pending, headers)
            answer = await pending.answer
        except asyncio.CancelledError:
            self._give_up(method, pending)
            raise
        finally:
            del self.router.pending_requests[pending.id]
            self.used_at = time.monotonic()
        return _result_of(answer)

    def _send(
        self, message: JsonObject, pending: PendingRequest, headers: Mapping[str, str]
    ) -> Awaitable[None]:
        if self.fault is not None:
            raise UpstreamError(str(self.fault))
        return self._transport.send(message, pending, headers)

    async def _send_in_session(
        self, message: JsonObject, pending: PendingRequest, headers: Mapping[str, str]
    ) -> None:
        session = await self.begin_session()
        try:
            await self._send(message, pending, headers)
        except SessionExpiredError:
            if self._session is session:
                self._start_renewal()
            await self.begin_session()
            await self._send(message, pending, headers)

    def _with_meta(self, params: JsonObject, pending: PendingRequest) -> JsonObject:
        meta: JsonObject = {}
        audience = pending.audience
        if audience is not None and audience.progress_token is not None:
            meta["progressToken"] = pending.id
        if self.is_modern:
            meta[revisions.META_VERSION] = revisions.MODERN
            meta[revisions.META_CAPABILITIES] = self.capabilities
            meta[revisions.META_CLIENT] = _CLIENT_INFO
            if audience is not None and audience.log_level is not None:
                meta[revisions.META_LOG_LEVEL] = audience.log_level
        return params | {"_meta": meta | params.get("_meta", {})} if meta else params

    def _give_up(self, method: str, pending: PendingRequest) -> None:
        self.router.give_up(pending)
        if method != "initialize" and not (self.is_modern and self.is_http):
            notice = envelope.notification_message(
                "notifications/cancelled", {"requestId": pending.id}
            )
            background.spawn(self.notify(notice), "cancellation")

    def _tools_changed(self) -> None:
        self.tools_version += 1


def _result_of(answer: JsonObject | UpstreamError) -> JsonObject:
    if isinstance(answer, UpstreamError):
        raise type(answer)(str(answer))
    if isinstance(error := answer.get("error"), dict):
        raise RemoteError(error)
    if not isinstance(result := answer.get("result"), dict):
        raise RejectedError("sent an answer with no readable result")
    return result
