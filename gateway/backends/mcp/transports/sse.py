"""The legacy HTTP+SSE transport of revision 2024-11-05."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

from yarl import URL

from gateway import background, jsontext
from gateway.backends.mcp.errors import SessionExpiredError, UpstreamError
from gateway.backends.mcp.sessions.pending import PendingRequest
from gateway.backends.mcp.transports.base import Receiver
from gateway.backends.mcp.transports.cookies import SessionCookies
from gateway.backends.mcp.transports.event_stream import HttpTransport
from gateway.backends.mcp.transports.upstream_client import (
    UpstreamClient,
    error_for,
    is_event_stream,
    resolve_within_origin,
)
from gateway.jsontext import JsonObject
from gateway.protocol.sse import Event, EventParser

if TYPE_CHECKING:
    from gateway.http_client.response import Response


class SseTransport(HttpTransport):
    """A transport whose one event stream names the URL to POST to and carries all responses."""

    def __init__(
        self,
        receiver: Receiver,
        client: UpstreamClient,
        headers: dict[str, str],
        *,
        is_shared: bool,
    ) -> None:
        super().__init__(receiver, client, headers, is_shared=is_shared)
        self._endpoint: asyncio.Future[URL | UpstreamError] = asyncio.Future()
        self._reader: asyncio.Task[None] | None = None

    async def open(self) -> None:
        headers, cookies = {**self._headers, "Accept": "text/event-stream"}, SessionCookies()
        response = await self._client.request("GET", headers, cookies=cookies)
        if not is_event_stream(response):
            response.close()
            raise error_for(response)
        self._begin_session(cookies)
        self._reader = background.spawn(self._read(response), "upstream stream")

    async def send(
        self,
        message: JsonObject,
        pending: PendingRequest | None = None,
        headers: Mapping[str, str] = {},
    ) -> None:
        endpoint = await background.join(self._endpoint, None)
        if isinstance(endpoint, UpstreamError):
            raise endpoint
        sent = {**self._headers, "Content-Type": "application/json", **headers}
        body = jsontext.encode(message)
        response = await self._client.request("POST", sent, body, endpoint, self._cookies)
        response.release()
        if response.status == 404:
            raise SessionExpiredError("has forgotten the session")
        if response.status >= 300:
            raise error_for(response)

    async def renew(self) -> None:
        await self.close()
        self._endpoint = asyncio.Future()
        await self.open()

    async def close(self) -> None:
        await background.stop(self._reader)

    async def _read(self, response: "Response") -> None:
        reason = UpstreamError("ended its stream")
        try:
            await self._read_events(response, EventParser(self._client.max_answer_bytes), None)
        except UpstreamError as error:
            reason = error
        finally:
            response.close()
            if not self._endpoint.done():
                self._endpoint.set_result(reason)
        self._receiver.connection_lost(reason)

    def _handle_event(self, event: Event, pending: PendingRequest | None) -> None:
        if event.name != "endpoint":
            super()._handle_event(event, pending)
        elif not self._endpoint.done():
            reference = event.data.decode(errors="replace").strip()
            self._endpoint.set_result(resolve_within_origin(reference, self._client.url))
