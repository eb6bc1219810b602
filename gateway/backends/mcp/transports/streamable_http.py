"""The Streamable HTTP transport."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from gateway import background, jsontext
from gateway.backends.mcp.errors import SessionExpiredError, UpstreamError
from gateway.backends.mcp.sessions.pending import PendingRequest
from gateway.backends.mcp.transports.base import Receiver
from gateway.backends.mcp.transports.decoding import decode_messages
from gateway.backends.mcp.transports.event_stream import HttpTransport
from gateway.backends.mcp.transports.upstream_client import (
    UpstreamClient,
    error_for_status,
    is_event_stream,
)
from gateway.jsontext import JsonObject
from gateway.protocol import envelope
from gateway.protocol.sse import EventParser

if TYPE_CHECKING:
    from gateway.http_client.response import Response

_POST_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json, text/event-stream",
}
_SESSION_HEADER = "Mcp-Session-Id"
_VERSION_HEADER = "MCP-Protocol-Version"
_MAX_RECONNECT_SECONDS = 30


class StreamableHttpTransport(HttpTransport):
    """A transport that POSTs each request, and gets JSON or an event stream in response."""

    def __init__(self, receiver: Receiver, client: UpstreamClient, headers: dict[str, str]) -> None:
        super().__init__(receiver, client, headers)
        self._listener: asyncio.Task[None] | None = None
        self.listening_since = None

    def set_protocol_version(self, revision: str) -> None:
        self._headers[_VERSION_HEADER] = revision

    async def send(
        self,
        message: JsonObject,
        pending: PendingRequest | None = None,
        headers: Mapping[str, str] = {},
    ) -> None:
        sent = {**self._headers, **_POST_HEADERS, **headers}
        begins_session = message.get("method") == "initialize"
        if begins_session:
            sent = {
                name: value
                for name, value in sent.items()
                if name not in (_SESSION_HEADER, _VERSION_HEADER)
            }
        response = await self._client.request("POST", sent, jsontext.encode(message))
        try:
            if begins_session and (session := response.headers.get(_SESSION_HEADER, "").strip()):
                self._headers[_SESSION_HEADER] = session
            if pending is not None and is_event_stream(response):
                await self._read_response_stream(response, pending)
            elif pending is not None or response.status >= 300:
                body = await self._client.read(response, pending)
                if _SESSION_HEADER in sent and await self._has_expired(response.status, body, sent):
                    raise SessionExpiredError("has forgotten the session")
                self._handle_body(response.status, body, pending)
        finally:
            if pending is None or pending.answer.done():
                response.release()
            else:
                response.close()

    async def _has_expired(self, status: int, body: bytes, sent: Mapping[str, str]) -> bool:
        # The specification says 404. Many servers say 400, and name the session.
        if not (status == 404 or (status == 400 and b"session" in body[:500].lower())):
            return False
        if status == 404 and not any(type(item.get("id")) is int for item in decode_messages(body)):
            return True
        # It could be the error of a tool that has run, unless a ping gets the same status.
        ping = jsontext.encode(envelope.request_message(secrets.token_hex(8), "ping", {}))
        response = await self._client.request("POST", sent, ping)
        response.release()
        return response.status == status

    def _handle_body(self, status: int, body: bytes, pending: PendingRequest | None) -> None:
        if pending is not None and status not in (401, 403):
            self._deliver(body, pending)
        if pending is None or not pending.answer.done():
            raise error_for_status(status)

    async def _read_response_stream(self, response: "Response", pending: PendingRequest) -> None:
        parser = EventParser(self._client.max_answer_bytes)
        await self._read_events(response, parser, pending)
        # A server may end a stream early for the client to resume, which repeats no call.
        while not pending.answer.done():
            if parser.last_id is None:
                raise UpstreamError("ended its stream before it answered")
            await asyncio.sleep(max(parser.retry_seconds or 0, 0.05))
            parser = parser.resumed()
            resumed = await self._open_stream(parser)
            try:
                if not is_event_stream(resumed):
                    raise UpstreamError("ended its stream before it answered")
                await self._read_events(resumed, parser, pending)
            finally:
                resumed.close()

    async def _open_stream(self, parser: EventParser) -> "Response":
        headers = {**self._headers, "Accept": "text/event-stream"}
        if parser.last_id:
            headers["Last-Event-ID"] = parser.last_id
        return await self._client.request("GET", headers)

    async def listen(self, on_expiry: Callable[[], None]) -> None:
        await background.stop(self._listener)
        attempted = asyncio.Event()
        self._listener = background.spawn(
            self._read_standalone_stream(attempted, on_expiry), "upstream stream"
        )
        # The stream must be open for the notifications that the first request causes. The wait is
        # short because some servers send no headers until they have an event.
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                await attempted.wait()

    async def _read_standalone_stream(
        self, attempted: asyncio.Event, on_expiry: Callable[[], None]
    ) -> None:
        parser, delay = EventParser(self._client.max_answer_bytes), 0.25
        has_connected = False
        while True:
            with suppress(UpstreamError):
                response = await self._open_stream(parser)
                attempted.set()
                try:
                    if is_event_stream(response):
                        self.listening_since = time.monotonic()
                        await self._read_events(response, parser, None)
                        delay, has_connected = 0.5, True
                    elif response.status < 500 and response.status not in (409, 429):
                        if has_connected and response.status in (400, 404):
                            on_expiry()  # otherwise idle subscribers would get no more events
                        return
                finally:
                    self.listening_since = None
                    response.close()
            attempted.set()
            parser, delay = parser.resumed(), min(delay * 2, _MAX_RECONNECT_SECONDS)
            await asyncio.sleep(delay)

    async def close(self) -> None:
        await background.stop(self._listener)
        if _SESSION_HEADER in self._headers:
            with suppress(UpstreamError, TimeoutError):
                async with asyncio.timeout(1):
                    (await self._client.request("DELETE", self._headers)).release()
