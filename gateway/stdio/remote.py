"""One client's Streamable HTTP connection to a remote gateway, in either era."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from gateway import jsontext
from gateway.errors import OperatorError
from gateway.http_client import HttpClient, HttpError
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import envelope, modern, param_headers, sse
from gateway.protocol.splitting import TooLong

if TYPE_CHECKING:
    from gateway.http_client.response import Response

# The remote gateway has its own limits. These only bound this process.
MAX_MESSAGE_BYTES = 256 * 1024 * 1024
MAX_NESTING = 400

_READ_BYTES = 1024 * 1024
_SILENCE_SECONDS = 60  # a gateway's stream has a keep-alive every 15 s
_POST_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
}


def bridged_url(url: str, category: str | None, options: Mapping[str, object]) -> str:
    """Return the MCP URL for a gateway's base URL, or for one that names /mcp already."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise OperatorError("--url must be an http:// or https:// URL, as in http://host:8080.")
    path = parts.path.rstrip("/")
    parent, _, last = path.rpartition("/")
    if parent.endswith("/mcp"):
        if category not in (None, last):
            raise OperatorError(f"--url names the category {last!r}, and not {category!r}.")
    else:
        path = path.removesuffix("/mcp") + "/mcp"
        path += f"/{quote(category, safe='')}" if category else ""
    query = urlencode({**dict(parse_qsl(parts.query, keep_blank_values=True)), **options})
    return parts._replace(path=path, query=query, fragment="").geturl()


class RemoteGateway:
    """Sends messages with the headers that their era needs, and keeps the legacy session."""

    def __init__(self, http: HttpClient) -> None:
        self._http = http
        self._initialize = b""  # the client's own request, to start a session again
        self._renewal = asyncio.Lock()
        self._header_paths: dict[str, param_headers.HeaderPaths] = {}
        self.session: dict[str, str] = {}  # its headers; replaced whole when it changes

    def headers_for(self, payload: Any) -> dict[str, str]:
        message = as_object(payload)
        method, params = message.get("method"), as_object(message.get("params"))
        headers = modern.headers_if_modern(method, params) if isinstance(method, str) else None
        if headers is None:
            return {} if method == "initialize" else self.session
        if method == "tools/call" and (paths := self._header_paths.get(str(params.get("name")))):
            headers |= param_headers.headers_for(paths, as_object(params.get("arguments")))
        return headers

    async def post(self, body: bytes, headers: Mapping[str, str]) -> "Response":
        return await self._http.request("POST", {**_POST_HEADERS, **headers}, body)

    async def open_stream(self) -> "Response":
        return await self._http.request("GET", {"Accept": "text/event-stream", **self.session})

    def observe(self, request: Any, body: bytes, response: "Response", answer: Any) -> None:
        """Remember what an answer means for the headers of later requests."""
        method, result = as_object(request).get("method"), as_object(answer).get("result")
        if method == "initialize" and isinstance(result, dict):
            self._initialize = body
            self.session = {"MCP-Protocol-Version": str(result.get("protocolVersion"))}
            if session_id := response.headers.get("Mcp-Session-Id"):
                self.session["Mcp-Session-Id"] = session_id
        elif method == "tools/list" and isinstance(tools := as_object(result).get("tools"), list):
            for tool in map(as_object, tools):
                paths = param_headers.read_annotations(tool.get("inputSchema"))
                self._header_paths[str(tool.get("name"))] = paths or {}

    async def renew_session(self, lost: Mapping[str, str]) -> None:
        """Start a session in place of a lost one, unless another request has done so."""
        async with self._renewal:
            if self.session is not lost:
                return
            await self._ask({"method": "initialize"}, self._initialize)
            if self.session is not lost:
                notification = envelope.notification_message("notifications/initialized")
                await self._ask(notification, jsontext.encode(notification))

    async def list_tools_again(self, call: JsonObject) -> None:
        """Learn the `Mcp-Param-*` headers of a tool that is new here, or has changed."""
        meta = modern.client_meta(as_object(call.get("params")))
        request = envelope.request_message("tools", "tools/list", {"_meta": meta})
        await self._ask(request, jsontext.encode(request))

    async def end_session(self) -> None:
        if "Mcp-Session-Id" in self.session:
            with suppress(HttpError, TimeoutError):
                async with asyncio.timeout(1):
                    (await self._http.request("DELETE", self.session)).close()

    async def _ask(self, request: JsonObject, body: bytes) -> None:
        with await self.post(body, self.headers_for(request)) as response:
            async for answer in messages_of(response):
                self.observe(request, body, response, answer)


async def messages_of(response: "Response") -> AsyncIterator[Any]:
    """Yield a response's JSON-RPC messages. A proxy's error page has none. Raises HttpError."""
    async for data in _bodies_of(response):
        try:
            message = jsontext.decode(data)
        except (jsontext.NotJson, jsontext.TooDeep):
            continue
        first = message[0] if isinstance(message, list) and message else message
        if as_object(first).get("jsonrpc") == "2.0":
            yield message


async def _bodies_of(response: "Response") -> AsyncIterator[bytes]:
    if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
        yield await response.read(MAX_MESSAGE_BYTES)
        return
    parser = sse.EventParser(MAX_MESSAGE_BYTES)
    try:
        while chunk := await asyncio.wait_for(response.read_some(_READ_BYTES), _SILENCE_SECONDS):
            for event in parser.feed(chunk):
                yield event.data
    except TooLong:
        raise HttpError("too_large", f"sent an event of over {MAX_MESSAGE_BYTES} bytes") from None
    except TimeoutError:
        raise HttpError("disconnected", f"was silent for {_SILENCE_SECONDS} s") from None
