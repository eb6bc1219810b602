"""Clients of either era: the official one, and one that shows each message on the wire."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager, contextmanager

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from tests.support import MODERN
from tests.support.messages import build_request, final_message

SECRET = "a secret that the tests know, to sign old tokens with"
OLDER = "2025-11-25"
MODES = {"older": "legacy", "newer": MODERN}
ANSWERS = {
    "elicitation": {"action": "accept", "content": {"name": "Ada"}},
    "sampling": {"role": "assistant", "content": {"type": "text", "text": "Hello."}, "model": "m"},
    "roots": {"roots": [{"uri": "file:///srv/notes"}]},
}
OFFERS = {"elicitation": {"form": {}}, "sampling": {}, "roots": {}}
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them is slow


def answering(result):
    async def answer(*_):
        return result

    return answer


CALLBACKS = {
    "elicitation_callback": answering(types.ElicitResult(**ANSWERS["elicitation"])),
    "sampling_callback": answering(types.CreateMessageResult(**ANSWERS["sampling"])),
    "list_roots_callback": answering(types.ListRootsResult(**ANSWERS["roots"])),
}


class Balancer(httpx2.AsyncHTTPTransport):
    """Sends each request, on a new connection, to the gateway that `choose(message)` gives."""

    def __init__(self, choose):
        super().__init__(verify=_NO_CERTIFICATES, limits=httpx2.Limits(max_keepalive_connections=0))
        self._choose = choose

    async def handle_async_request(self, request):
        chosen = self._choose(json.loads(request.content or "{}"))
        request.url = request.url.copy_with(port=httpx2.URL(chosen.url).port)
        return await super().handle_async_request(request)


@asynccontextmanager
async def sdk_client(gateway, category, era, key, choose=None, **options):
    balancer = Balancer(choose or (lambda _: gateway))
    async with httpx2.AsyncClient(
        headers={"X-Agent-Key": key}, transport=balancer, timeout=60, trust_env=False
    ) as http:
        transport = streamable_http_client(f"{gateway.url}/mcp/{category}", http_client=http)
        async with Client(transport, mode=MODES[era], **options) as client:
            yield client


def read(result):
    """What one of the clerk's tools wrote as JSON."""
    assert not result.is_error, result
    return json.loads(result.content[0].text)


async def until(check):
    async with asyncio.timeout(20):
        while not await check():  # noqa: ASYNC110 - the state is another process's
            await asyncio.sleep(0.05)


class Wire:
    """Each method takes `via`, a replica to send that one request to."""

    def __init__(self, gateway, category, era, key, offers=OFFERS):
        self.gateway, self.category, self.key, self.offers = gateway, category, key, offers
        self.revision = OLDER if era == "older" else MODERN
        self.session = None
        if era == "older":
            hello = {"protocolVersion": OLDER, "capabilities": offers}
            response = self.post(self.message("initialize", hello))
            self.session = response.headers["mcp-session-id"]
            self.introduction = response.json()["result"]
        else:
            self.introduction = self.result("server/discover")

    def message(self, method, params=None, id=1):
        if self.revision == MODERN:
            meta = {"io.modelcontextprotocol/clientCapabilities": self.offers}
            params = {**(params or {}), "_meta": meta | (params or {}).get("_meta", {})}
        return build_request(method, params, revision=self.revision, id=id)[0]

    def post(self, message, via=None):
        return (via or self.gateway).http.request(**self._request(message))

    def ask(self, method, params=None, via=None):
        return final_message(self.post(self.message(method, params), via))

    def result(self, method, params=None, via=None):
        answer = self.ask(method, params, via)
        assert "result" in answer, answer
        return answer["result"]

    def call(self, tool, via=None, **arguments):
        return self.result("tools/call", {"name": tool, "arguments": arguments}, via)

    @contextmanager
    def stream(self, message=None, via=None):
        """The messages that answer a request, or with none, those of the session's GET stream."""
        with (via or self.gateway).http.stream(**self._request(message), timeout=30) as response:
            assert response.status_code == 200, response.read()
            if response.headers["content-type"] == "application/json":
                yield iter([json.loads(response.read())])
                return
            yield (json.loads(line[5:]) for line in response.iter_lines() if line[:5] == "data:")

    def _request(self, message):
        sent = message or {}
        _, headers = build_request(
            sent.get("method"), sent.get("params"), key=self.key, revision=self.revision
        )
        if task_id := sent.get("params", {}).get("taskId"):
            headers["Mcp-Name"] = task_id
        return {
            "method": "POST" if message else "GET",
            "url": f"/mcp/{self.category}",
            "json": message,
            "headers": headers | ({"Mcp-Session-Id": self.session} if self.session else {}),
        }
