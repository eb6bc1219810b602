"""The HTTP+SSE transport of revision 2024-11-05: GET opens a stream, and POST sends a message.

The worker that holds the stream answers all of its messages, so answers and the session never
leave that worker. A POST that reaches another worker is admitted and read there, and forwarded.
"""

import secrets
from urllib.parse import parse_qs

from starlette.types import Receive, Scope, Send

from gateway import jsontext
from gateway.core.context import RequestContext
from gateway.protocol import envelope
from gateway.runtime import Runtime
from gateway.server import forwarding
from gateway.server.replica_protocol import SSE_PURPOSE
from gateway.web.exchange import HttpExchange
from gateway.web.route import AuthenticatedRoute, read_json
from gateway.web.sse_stream import SseStream

_FORWARDING_MARGIN_SECONDS = 10  # beyond the receiver's own wait for memory


class SseRoute:
    """Serves /sse and /mcp/<category>/sse."""

    def __init__(self) -> None:
        streams: dict[str, SseStream] = {}  # this worker's, by their secrets
        self._stream = _StreamRoute(streams)
        self._message = _MessageRoute(streams)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "GET":
            await self._stream(scope, receive, send)
        elif scope["method"] == "POST" and _token_in(scope):
            await self._message(scope, receive, send)
        else:
            # Not logged: a client tries Streamable HTTP first, and falls back on this status.
            message = "Open this HTTP+SSE stream with GET. Streamable HTTP is at /mcp."
            body = envelope.error_message(None, {"code": 405, "message": message})
            await HttpExchange(scope, receive, send).respond(405, body, [(b"allow", b"GET")])


class _Route(AuthenticatedRoute):
    entrance = "sse"

    def __init__(self, streams: dict[str, SseStream]) -> None:
        self._streams = streams

    def category(self, scope: Scope, runtime: Runtime) -> str | None:
        category: str | None = scope["path_params"].get("category")
        return category


class _StreamRoute(_Route):
    takes_options = True

    async def serve(
        self, runtime: Runtime, exchange: HttpExchange, context: RequestContext
    ) -> None:
        secret = secrets.token_urlsafe(24)
        token = runtime.signer.sign(_purpose(context), secret)
        # A relative URL is right under any prefix, including one that a proxy has removed.
        has_slash = (exchange.scope.get("raw_path") or b"").endswith(b"/")
        url = f"{'' if has_slash else 'sse'}?session_id={token}"
        stream = self._streams[secret] = SseStream(runtime, exchange, context, secret)
        try:
            await stream.serve(url)
        finally:
            del self._streams[secret]
        await exchange.respond(200, None)


class _MessageRoute(_Route):
    """It takes no options: a client reads only the status of its POST, never a result."""

    async def serve(
        self, runtime: Runtime, exchange: HttpExchange, context: RequestContext
    ) -> None:
        verified = runtime.signer.verify(_purpose(context), _token_in(exchange.scope))
        if verified is None:
            raise forwarding.stream_ended()
        secret = verified[0]
        payload = await read_json(runtime, exchange, context)
        if stream := self._streams.get(secret):
            stream.accept(payload, exchange)
        else:
            timeout = runtime.settings.limits.call_seconds + _FORWARDING_MARGIN_SECONDS
            await forwarding.forward(runtime.mailbox, secret, jsontext.encode(payload), timeout)
        await exchange.respond(202, None)


def _token_in(scope: Scope) -> str:
    query: str = scope.get("query_string", b"").decode("latin-1")
    return parse_qs(query).get("session_id", [""])[0]


def _purpose(context: RequestContext) -> str:
    """Bind a message URL to one key, since its messages run with the stream's credential."""
    principal = context.principal
    owner = [principal.agent, principal.key_id, context.category]
    return f"{SSE_PURPOSE} {jsontext.encode_text(owner)}"
