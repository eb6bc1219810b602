"""One upstream's HTTP connections. Its configured headers go to its own origin and nowhere else."""

import urllib.request
from collections.abc import Mapping

import aiohttp
from yarl import URL

from gateway.config.upstream import UpstreamSection
from gateway.upstreams.faults import Fault, Rejected, Unreachable, too_large
from gateway.version import __version__

BROKEN = (aiohttp.ClientError, OSError)

_MOST_REDIRECTS = 3
_CONNECT_SECONDS = 10
# Below the 5 s after which uvicorn and Node close theirs: a POST that meets a closing
# connection may have run, and so cannot be sent again.
_KEEP_ALIVE_SECONDS = 3


class HttpClient:
    def __init__(self, section: UpstreamSection) -> None:
        try:
            self.url = URL(section.url or "")
        except ValueError as error:  # whose words may hold the password
            raise _fault_from(error) from None
        self.most_bytes = section.max_answer_bytes
        self._proxy = _proxy_for(self.url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),  # a cookie would pass from one agent to the next
            headers={"User-Agent": f"mcp-category-gateway/{__version__}", **section.headers},
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        )

    async def request(
        self,
        method: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        url: URL | None = None,
    ) -> aiohttp.ClientResponse:
        target = url or self.url
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                response = await self._session.request(
                    method,
                    target,
                    data=body,
                    headers=headers,
                    allow_redirects=False,
                    proxy=self._proxy,
                )
            except (*BROKEN, ValueError) as error:
                raise _fault_from(error) from None
            # Only these two promise that the request was not acted on.
            if response.status not in (307, 308):
                return response
            response.release()
            target = self.on_own_origin(response.headers.get("Location", ""), target)
        raise Fault("redirects in a circle")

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
            raise Unreachable("points to another origin, where its credentials may not go")
        return target.with_user(base.user).with_password(base.password) if base.user else target

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        chunks, size = [], 0
        while not response.content.at_eof():
            chunks.append(await response.content.readany())
            size += len(chunks[-1])
            if size > self.most_bytes:
                raise too_large(self.most_bytes)
        return b"".join(chunks)

    async def close(self) -> None:
        await self._session.close()


def is_event_stream(response: aiohttp.ClientResponse) -> bool:
    kind = response.headers.get("Content-Type", "")
    return response.status == 200 and kind.lower().startswith("text/event-stream")


def fault_for(status: int) -> Fault:
    if status in (401, 403):
        return Fault(f"refused the gateway's credentials (HTTP {status})")
    if status < 300:
        return Rejected("answered with something that is not MCP")
    is_misunderstood = status in (400, 404, 405, 406, 415, 422, 500, 501)
    return (Rejected if is_misunderstood else Fault)(f"answered HTTP {status}")


def _fault_from(error: Exception) -> Fault:
    if isinstance(error, aiohttp.ClientSSLError):
        return Unreachable("could not be reached: its TLS certificate or handshake failed")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Unreachable("could not be reached: its host name is unknown")
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return Unreachable("could not be reached: the connection failed")
    if isinstance(error, ValueError):
        return Fault("could not be asked: its URL or a header is not valid")
    return Fault("broke the connection before it answered")


def _proxy_for(url: URL) -> str | None:
    """Read once: aiohttp's own reading of HTTPS_PROXY costs a thread on every request."""
    host = url.host or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(url.scheme)
