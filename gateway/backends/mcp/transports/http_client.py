"""One upstream's HTTP requests. Its configured headers go to its own origin and nowhere else.

aiohttp would take a third of a proxied call's CPU. This keeps no cookie, which would pass from one
agent to the next, and repeats no request that may have been acted on.
"""

import asyncio
import time
from collections import deque
from collections.abc import Mapping
from weakref import WeakSet

from yarl import URL

from gateway.backends.mcp.errors import RejectedError, UnreachableError, UpstreamError, too_large
from gateway.backends.mcp.transports.connection import Connection
from gateway.backends.mcp.transports.origin import Origin, basic_login
from gateway.backends.mcp.transports.response import Response
from gateway.backends.mcp.transports.throttle import ReadThrottle
from gateway.config.upstream import UpstreamSection
from gateway.protocol.http_head import join_lines
from gateway.version import __version__

_MAX_REDIRECTS = 3
# Below the 5 s after which uvicorn and Node close theirs: a POST that meets a closing
# connection may have run, and so cannot be sent again.
_KEEP_ALIVE_SECONDS = 3
_READ_BYTES = 1024 * 1024
_CHUNKS_PER_SECOND = 20_000
_OURS_TO_SET = ("accept-encoding", "content-length", "transfer-encoding")
_NOT_VALID = "could not be asked: its URL or a header is not valid"


class HttpClient:
    def __init__(self, section: UpstreamSection) -> None:
        try:
            self.url = URL(section.url or "")
            self._origin = Origin(self.url)
            self._standing = _standing_headers(self.url, section.headers)
        except ValueError:  # whose words may hold the password
            raise UpstreamError(_NOT_VALID) from None
        self.most_bytes = section.max_answer_bytes
        self._throttle = ReadThrottle(_CHUNKS_PER_SECOND)
        self._connections: WeakSet[Connection] = WeakSet()
        self._idle: deque[tuple[float, Connection]] = deque()  # with when each expires
        self._sweep: asyncio.TimerHandle | None = None

    async def request(
        self, method: str, headers: Mapping[str, str], body: bytes = b"", url: URL | None = None
    ) -> Response:
        target = self.url if url is None else url
        for _ in range(_MAX_REDIRECTS + 1):
            try:
                head = self._head(method, target, headers, len(body))
                connection = self._take_idle() or await self._connect()
                response = await connection.exchange(head, body)
            except ValueError:
                raise UpstreamError(_NOT_VALID) from None
            except ConnectionError:
                raise broken() from None
            if response.encoding not in (b"", b"gzip"):
                response.close()
                raise UpstreamError("compressed its answer with something other than gzip")
            # Only these two promise that the request was not acted on.
            if response.status not in (307, 308):
                return response
            response.release()
            target = self.on_own_origin(response.header(b"location"), target)
        raise UpstreamError("redirects in a circle")

    def on_own_origin(self, reference: str, base: URL) -> URL:
        try:
            target = base.join(URL(reference))
            is_own = (target.scheme, target.host, target.port) == (
                base.scheme,
                base.host,
                base.port,
            )
        except ValueError:
            is_own = False
        if not is_own:
            raise UnreachableError("points to another origin, where its credentials may not go")
        return target

    async def read(self, response: Response) -> bytes:
        body = response.buffered_body()
        if body is not None and len(body) <= self.most_bytes:
            return body
        pieces, size = [], 0
        while piece := await response.read(_READ_BYTES):
            pieces.append(piece)
            size += len(piece)
            if size > self.most_bytes:
                raise too_large(self.most_bytes)
        return b"".join(pieces)

    def close(self) -> None:
        for connection in list(self._connections):
            connection.abort()

    def _head(self, method: str, url: URL, headers: Mapping[str, str], size: int) -> bytes:
        standing = self._standing
        if not standing.keys().isdisjoint(map(str.lower, headers)):
            replaced = set(map(str.lower, headers))
            standing = {name: line for name, line in standing.items() if name not in replaced}
        lines = self._origin.opening_lines(method, url)
        lines += standing.values()
        lines += map(str.encode, map(": ".join, headers.items()))
        lines += (b"Content-Length: %d" % size, b"") if size else (b"",)
        return join_lines(lines)

    async def _connect(self) -> Connection:
        transport, tcp = await self._origin.connect()
        if transport.is_closing() or tcp.is_closing():
            raise ConnectionError
        is_last = b"close" in self._standing.get("connection", b"").lower()
        on_idle = Connection.abort if is_last else self._keep_idle
        connection = Connection(transport, tcp, self._throttle, on_idle)
        self._connections.add(connection)
        return connection

    def _take_idle(self) -> Connection | None:
        while self._idle and self._idle[-1][0] > time.monotonic():
            connection = self._idle.pop()[1]
            if connection.is_open:
                return connection
        return None

    def _keep_idle(self, connection: Connection) -> None:
        self._idle.append((time.monotonic() + _KEEP_ALIVE_SECONDS, connection))
        if self._sweep is None:
            self._close_expired()

    def _close_expired(self) -> None:
        while self._idle and self._idle[0][0] <= time.monotonic():
            self._idle.popleft()[1].abort()
        loop = asyncio.get_running_loop()
        self._sweep = loop.call_later(1, self._close_expired) if self._idle else None


def is_event_stream(response: Response) -> bool:
    kind = response.fields.get(b"content-type", b"")
    return response.status == 200 and kind.lower().startswith(b"text/event-stream")


def broken() -> UpstreamError:
    return UpstreamError("broke the connection before it answered")


def fault_for(status: int) -> UpstreamError:
    if status in (401, 403):
        return UpstreamError(f"refused the gateway's credentials (HTTP {status})")
    if status < 300:
        return RejectedError("answered with something that is not MCP")
    is_misunderstood = status in (400, 404, 405, 406, 415, 422, 500, 501)
    return (RejectedError if is_misunderstood else UpstreamError)(f"answered HTTP {status}")


def _standing_headers(url: URL, configured: Mapping[str, str]) -> dict[str, bytes]:
    """The lines that every request has, by their names in lower case."""
    headers = {
        "Host": url.host_port_subcomponent,
        "User-Agent": f"mcp-category-gateway/{__version__}",
        "Accept-Encoding": "gzip",
        **{name: value for name, value in configured.items() if name.lower() not in _OURS_TO_SET},
    }
    lines = {name.lower(): f"{name}: {value}".encode() for name, value in headers.items()}
    if login := basic_login(url):
        if "authorization" in lines:
            raise ValueError("two logins")
        lines["authorization"] = f"Authorization: {login}".encode()
    return lines
