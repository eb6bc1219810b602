"""Connection limits and safeguards that aiohttp has no setting for.

Every use of its private parts is in this module, and pyproject.toml caps its version for that.
"""

import asyncio
import re
import socket
import ssl
import time
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from typing import Any, cast

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from aiohttp.http_parser import RawResponseMessagePy

from gateway.http_client.addresses import AddressCheck

MAX_HEAD_BYTES = 64 * 1024

_KEEP_ALIVE_TIMEOUT = re.compile(r'\btimeout\s*=\s*"?([0-9]{1,9})', re.IGNORECASE)


class Connector(aiohttp.TCPConnector):
    """A connection pool of any size. With no `keep_alive` seconds, it reuses no connection."""

    def __init__(
        self, tls: ssl.SSLContext, keep_alive: float | None, may_connect: AddressCheck | None = None
    ) -> None:
        super().__init__(
            ssl=tls,
            limit=0,
            keepalive_timeout=keep_alive,
            force_close=not keep_alive,
            socket_factory=may_connect and partial(_checked_socket, may_connect),
        )
        self._factory = cast(Any, partial(_Handler, loop=self._loop))

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        try:
            connection = await super().connect(req, *args, **kwargs)
            while cast(_Handler, connection.protocol).is_about_to_close():
                connection.close()
                connection = await super().connect(req, *args, **kwargs)
        except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, TimeoutError):
            raise
        except (aiohttp.ClientError, OSError) as error:
            # A proxy broke off the tunnel. Callers must be able to tell that nothing was sent.
            raise aiohttp.ClientConnectorError(req.connection_key, OSError()) from error
        cast(_Handler, connection.protocol).expect_response()
        return connection

    async def _wrap_create_connection(
        self, *args: Any, **kwargs: Any
    ) -> tuple[asyncio.Transport, ResponseHandler]:
        """Start TLS in a second step, which is the only way to get at the TCP transport."""
        plain: dict[str, Any] = kwargs | {"ssl": None, "server_hostname": None}
        transport, handler = await super()._wrap_create_connection(*args, **plain)
        if not kwargs["ssl"]:
            return transport, handler
        return await self._start_tls_connection(transport, kwargs["req"], kwargs["timeout"])

    async def _start_tls_connection(
        self, underlying_transport: asyncio.Transport, req: Any, *args: Any, **kwargs: Any
    ) -> tuple[Any, ResponseHandler]:
        if underlying_transport.is_closing():
            raise ConnectionResetError
        tcp = cast(_Handler, underlying_transport.get_protocol()).tcp
        req.server_hostname = req.url.raw_host.rstrip(".")  # certificates name no final dot
        transport, handler = await super()._start_tls_connection(
            underlying_transport, req, *args, **kwargs
        )
        cast(_Handler, handler).tcp = tcp
        return transport, handler


def _checked_socket(may_connect: AddressCheck, target: aiohttp.AddrInfoType) -> socket.socket:
    """This sees the address after any lookup, so a name cannot resolve to another one later."""
    family, kind, protocol, _, address = target
    if not may_connect(ip_address(address[0])):
        raise PermissionError("the address is not allowed")
    return socket.socket(family, kind, protocol)


class _Handler(ResponseHandler):
    """aiohttp's protocol for one connection, with limits on what a server may send."""

    tcp: asyncio.Transport  # beneath any layers of TLS
    _has_sent_request = False
    _expects_response = False
    _bytes_without_body = 0  # received since the last byte of a body
    _max_idle_seconds: float | None = None  # if the server has announced a limit in `Keep-Alive`
    _received_at = 0.0

    def is_about_to_close(self) -> bool:
        """Return whether a request might cross the server's closing of this idle connection."""
        limit = self._max_idle_seconds
        return limit is not None and time.monotonic() - self._received_at >= limit

    def expect_response(self) -> None:
        self._has_sent_request = self._expects_response = True
        self._bytes_without_body = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.tcp = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        """End a connection that sends endless headers, 1xx responses or chunk extensions."""
        size_before, self._received_at = self._body_size(), time.monotonic()
        super().data_received(data)
        if self.exception() is not None:  # aiohttp reports a bad chunk to no reader of the body
            self.abort()
        elif self._body_size() != size_before:
            self._bytes_without_body = 0
        else:
            self._bytes_without_body += len(data)
            if self._bytes_without_body > MAX_HEAD_BYTES:
                self.abort()

    def feed_data(self, data: tuple[RawResponseMessage, Any], size: int = 0) -> None:
        message, body = data
        if not self._has_sent_request:
            # This answers CONNECT. Any 2xx opens the tunnel (RFC 9110), but aiohttp wants 200.
            if 200 < message.code < 300:
                fields = {name: getattr(message, name) for name in RawResponseMessagePy._fields}
                message = RawResponseMessagePy(**fields)._replace(code=200)
        elif not self._expects_response:  # it would be taken for the next caller's response
            self.abort()
            return
        elif message.code >= 200:
            self._expects_response = False
            self._bytes_without_body = 0
            if announced := _KEEP_ALIVE_TIMEOUT.search(message.headers.get("Keep-Alive", "")):
                seconds = int(announced[1])
                self._max_idle_seconds = max(seconds - 1, seconds / 2)  # a margin for the network
        super().feed_data((message, body), size)

    def abort(self) -> None:
        if self._payload is not None and not self._payload.is_eof():  # or its reader would hang
            self._payload.set_exception(aiohttp.ClientPayloadError())
        self.force_close()
        super().abort()

    def close(self) -> None:
        """Abort, since a graceful close waits for a server that may have stopped reading."""
        self.abort()

    def _body_size(self) -> int:
        return getattr(self._payload, "total_bytes", 0)

    # If the server closes, a paused parser or TLS transport loses the data that it has buffered.
    # So flow control pauses only TCP.

    def pause_reading(self) -> None:
        self._reading_paused = True
        self._pause_transport_reading()

    def _pause_transport_reading(self) -> None:
        if not self.tcp.is_closing():
            self.tcp.pause_reading()

    def _resume_transport_reading(self) -> None:
        if not self.tcp.is_closing():
            self.tcp.resume_reading()


def disable_retries(session: aiohttp.ClientSession) -> None:
    """Stop aiohttp from sending a GET, PUT or DELETE again when its connection breaks."""
    session._retry_connection = False


async def read_available(body: aiohttp.StreamReader) -> tuple[bytes, int]:
    """Return the bytes that have arrived and the number of chunks they came in, or b"" at the end.

    Unlike aiohttp's own reads, this returns what arrived before the connection broke.
    """
    while not body.at_eof():
        if chunks := len(body._buffer):
            return body._read_nowait(-1), chunks
        if body.exception() is not None or not body._protocol.connected:
            raise aiohttp.ClientPayloadError
        with suppress(aiohttp.ClientError, HttpProcessingError):  # the next pass raises
            await body._wait("read_available")
    return b"", 0
