"""Real clients and a real browser go from a bare URL to a result, over two replicas."""

import json
import subprocess
from itertools import cycle
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from tests.support.browser import CHROMIUM, chromium
from tests.support.node import FOLDER
from tests.support.oauth import REDIRECT, OAuthClient, consent_at, redirected
from tests.support.scripted_http import HttpUpstream

ROUTES = [("/mcp", "vault__echo"), ("/mcp/vault", "echo")]


class InTurn(httpx2.AsyncHTTPTransport):
    def __init__(self, replicas):
        super().__init__()
        self._ports = cycle(urlsplit(replica.url).port for replica in replicas)

    async def handle_async_request(self, request):
        url = request.url.copy_with(port=next(self._ports))
        moved = httpx2.Request(request.method, url, headers=request.headers, stream=request.stream)
        return await super().handle_async_request(moved)


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


@pytest.mark.parametrize(("path", "tool"), ROUTES)
async def test_the_python_client(gateway, other, agent, path, tool):
    answers = []

    async def open_browser(url):
        answers.append(redirected(consent_at(url, other, agent.key)))

    async def callback():
        return AuthorizationCodeResult(**answers.pop())

    metadata = OAuthClientMetadata(client_name="Python", redirect_uris=[REDIRECT])
    auth = OAuthClientProvider(gateway.url + path, metadata, Storage(), open_browser, callback)
    async with (
        httpx2.AsyncClient(auth=auth, transport=InTurn([gateway, other]), timeout=60) as http,
        Client(streamable_http_client(gateway.url + path, http_client=http)) as client,
    ):
        result = await client.call_tool(tool, {"text": "hi"})
    assert result.structured_content["result"] == "hi"


@pytest.mark.parametrize(("package", "route"), [("sdk", ROUTES[0]), ("client", ROUTES[1])])
def test_the_typescript_clients(gateway, other, agent, node_modules, package, route):
    arguments = [package, gateway.url + route[0], route[1], gateway.url, other.url]
    command = ["node", FOLDER / "oauth-client.js", *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as node:
        redirect = consent_at(node.stdout.readline().strip(), other, agent.key)
        printed, _ = node.communicate(redirect.headers["location"], timeout=60)
    assert json.loads(printed)["structuredContent"]["result"] == "hi"


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_a_phone_follows_the_redirect_and_no_site_can_frame_the_page(gateway, agent):
    with HttpUpstream(status=200, body="Done") as app, chromium() as browser:
        client = OAuthClient(gateway, client_name="W" * 80, redirect_uris=[app.url])
        url = str(client.authorize("/mcp/vault").url)
        page = browser.new_page(viewport={"width": 320, "height": 640}, is_mobile=True)
        violations = []
        page.on("console", lambda m: "Content Security" in m.text and violations.append(m.text))
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        page.get_by_label("Agent key").fill(agent.key)
        with page.expect_request(f"{app.url}?**") as callback:
            page.get_by_role("button", name="Allow").click()
        code = dict(parse_qsl(urlsplit(callback.value.url).query))["code"]
        assert client.redeem(code).status_code == 200
        assert violations == []

        page.goto(f"{gateway.url}/health")
        page.set_content(f'<iframe src="{url}"></iframe>')
        assert page.frames[1].get_by_label("Agent key").count() == 0
        app.shutdown()
