"""Opening a connection to a server: directly or through a proxy, with TLS or without."""

import asyncio
import base64
import re
import socket
import ssl
import time
import urllib.request
from functools import cache
from typing import Any

from aiohappyeyeballs import start_connection
from yarl import URL

from gateway import background
from gateway.backends.mcp.errors import UnreachableError
from gateway.protocol.http_head import MAX_HEAD_BYTES, join_lines

_CONNECT_SECONDS = 10
_NEXT_ADDRESS_SECONDS = 0.25  # as RFC 8305 advises
_ADDRESS_SECONDS = 10
_PROXY_ANSWER = re.compile(rb"HTTP/1\.[01] (\d{3}).*?\n\r?\n", re.DOTALL)


class Origin:
    def __init__(self, url: URL) -> None:
        self._url = url
        self._proxy = _proxy_for(url)
        self._first_hop = self._proxy or url
        self._lookup: tuple[float, asyncio.Task[Any]] | None = None

    def opening_lines(self, method: str, url: URL) -> list[bytes]:
        """How a request for a URL of this origin begins."""
        target = url.raw_path_qs
        if self._proxy is None or url.scheme == "https":
            return [f"{method} {target} HTTP/1.1".encode()]
        line = f"{method} http://{url.host_port_subcomponent}{target} HTTP/1.1"
        return [line.encode(), *_proxy_login(self._proxy)]

    async def connect(self) -> tuple[asyncio.Transport, asyncio.Transport]:
        """The transport to speak on, and the TCP transport that it is or lies on."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await self._connect()
        except ssl.SSLError:
            problem = "its TLS certificate or handshake failed"
        except socket.gaierror:
            problem = f"its {'proxy' if self._proxy else 'host'} name is unknown"
        except OSError:
            problem = f"the connection {'through its proxy ' if self._proxy else ''}failed"
        raise UnreachableError(f"could not be reached: {problem}")

    async def _connect(self) -> tuple[asyncio.Transport, asyncio.Transport]:
        addresses = await self._addresses()
        opened = await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
        try:
            tcp, opening = await asyncio.get_running_loop().create_connection(_Opening, sock=opened)
        except BaseException:
            opened.close()
            raise
        try:
            transport = tcp
            if self._first_hop.scheme == "https":
                transport = await _with_tls(transport, opening, self._first_hop)
            if self._proxy is not None and self._url.scheme == "https":
                await self._ask_for_tunnel(transport, opening, self._proxy)
                transport = await _with_tls(transport, opening, self._url)
        except BaseException:
            tcp.abort()
            raise
        return transport, tcp

    async def _addresses(self) -> Any:
        """Calls that come together share one lookup."""
        if self._lookup is None or time.monotonic() > self._lookup[0]:
            looking = background.share(self._look_up(), "address lookup")
            self._lookup = time.monotonic() + _ADDRESS_SECONDS, looking
        return await background.join(self._lookup[1], None)

    async def _look_up(self) -> Any:
        hop, loop = self._first_hop, asyncio.get_running_loop()
        try:
            return await loop.getaddrinfo(hop.raw_host, hop.port, type=socket.SOCK_STREAM)
        except Exception:
            self._lookup = None
            raise

    async def _ask_for_tunnel(
        self, transport: asyncio.Transport, opening: "_Opening", proxy: URL
    ) -> None:
        place = f"{self._url.host_subcomponent}:{self._url.port}".encode()
        lines = b"CONNECT %b HTTP/1.1" % place, b"Host: " + place, *_proxy_login(proxy), b""
        if not transport.is_closing():
            transport.write(join_lines(lines))
        status = await opening.status
        if status is None:
            raise ConnectionError
        if not 200 <= status < 300:
            raise UnreachableError(f"could not be reached: its proxy answered HTTP {status}")


class _Opening(asyncio.Protocol):
    """Holds a connection until it is ready. All that it may hear is a proxy's answer."""

    def __init__(self) -> None:
        self.status: asyncio.Future[int | None] = asyncio.Future()
        self._heard = b""

    def data_received(self, data: bytes) -> None:
        self._heard = (self._heard + data)[:MAX_HEAD_BYTES]
        if not self.status.done() and (head := _PROXY_ANSWER.match(self._heard)):
            self.status.set_result(int(head[1]))

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.status.done():
            self.status.set_result(None)


async def _with_tls(transport: asyncio.Transport, opening: _Opening, url: URL) -> asyncio.Transport:
    if transport.is_closing():
        raise ConnectionError
    secured = await asyncio.get_running_loop().start_tls(
        transport, opening, _trusting_the_system(), server_hostname=(url.raw_host or "").rstrip(".")
    )
    if secured is None:
        raise ConnectionError
    return secured


def basic_login(url: URL) -> str | None:
    if url.user is None and url.password is None:
        return None
    return "Basic " + base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()


def _proxy_login(proxy: URL) -> list[bytes]:
    login = basic_login(proxy)
    return [f"Proxy-Authorization: {login}".encode()] if login else []


def _proxy_for(url: URL) -> URL | None:
    host = url.host or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    named = urllib.request.getproxies().get(url.scheme)
    if not named:
        return None
    proxy = URL(named if "://" in named else f"http://{named}")
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise UnreachableError("could not be reached: its proxy is not an http:// or https:// URL")
    return proxy


@cache  # reading the certificates takes some 30 ms
def _trusting_the_system() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context
