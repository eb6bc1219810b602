"""The servers that are compared, each started with its fastest settings."""

import secrets
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from benchmarks.load import BenchmarkError, Target
from benchmarks.processes import SERVERS, environment, serve, serve_asgi
from benchmarks.testbed import LOCAL, Testbed, with_key
from tests.support import MODERN, free_port
from tests.support.messages import build_request, final_message
from tests.support.system import clean_environment, run_checked

LEGACY = "2025-11-25"
SDK, FASTMCP, CONTEXTFORGE = "2.4.1", "4.2.10", "1.0.7"
NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")

_FASTMCP_SETTINGS = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_LOG_LEVEL": "WARNING",
    "FASTMCP_TELEMETRY_MODE": "off",
}
_CONTEXTFORGE_OFF = (
    *("RATE_LIMITING_ENABLED", "PLUGINS_ENABLED", "MCPGATEWAY_CATALOG_ENABLED"),
    *("MCPGATEWAY_UI_ENABLED", "MCPGATEWAY_ADMIN_API_ENABLED", "MCPGATEWAY_A2A_ENABLED"),
    *("OTEL_ENABLE_OBSERVABILITY", "OBSERVABILITY_ENABLED", "LLMCHAT_ENABLED"),
    *("STRUCTURED_LOGGING_ENABLED", "TOKEN_USAGE_LOGGING_ENABLED", "DB_METRICS_RECORDING_ENABLED"),
    *("PERFORMANCE_TRACKING_ENABLED", "METRICS_AGGREGATION_ENABLED", "COMPRESSION_ENABLED"),
)
_CONTEXTFORGE_SECRETS = (
    *("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET", "BASIC_AUTH_PASSWORD"),
    *("PLATFORM_ADMIN_PASSWORD", "DEFAULT_USER_PASSWORD"),
)


@dataclass(frozen=True)
class ComparedServer:
    """A server's title, the function that starts it, and the revisions to measure."""

    title: str
    start: Callable[[Testbed], Target]
    revisions: tuple[str, ...] = (MODERN, LEGACY)


def bare_asgi(testbed: Testbed) -> Target:
    return testbed.run(serve_asgi(Path(sys.executable), "bare_echo", testbed.folder()))


def official_sdk(testbed: Testbed) -> Target:
    return testbed.run(serve_asgi(environment("sdk", f"mcp=={SDK}"), "sdk_echo", testbed.folder()))


def fastmcp(testbed: Testbed, module: str = "fastmcp_echo", **env: str) -> Target:
    python = environment("fastmcp", f"fastmcp=={FASTMCP}")
    return testbed.run(serve_asgi(python, module, testbed.folder(), env=_FASTMCP_SETTINGS | env))


def fastmcp_proxy(testbed: Testbed) -> Target:
    return fastmcp(testbed, "fastmcp_proxy", UPSTREAM_URL=testbed.upstream.url)


def keyed_gateway(testbed: Testbed, category: str = "bench") -> Target:
    """Start with default settings, a private category, and a PostgreSQL that syncs each commit."""
    gateway = testbed.gateway(LOCAL if category == "bench" else testbed.proxied)
    key = gateway.agent(category).key
    return with_key(testbed.run(testbed.serving(gateway)), category, key)


def proxying_gateway(testbed: Testbed) -> Target:
    return keyed_gateway(testbed, "proxied")


def nginx(testbed: Testbed) -> Target:
    folder, port = testbed.folder(), free_port()
    config = (SERVERS / "nginx.conf").read_text().replace("@PORT@", str(port))
    (folder / "nginx.conf").write_text(
        config.replace("@UPSTREAM@", urlsplit(testbed.upstream.url).netloc)
    )
    return testbed.run(
        serve([NGINX, "-p", folder, "-e", "stderr", "-c", "nginx.conf"], port, folder)
    )


def contextforge(testbed: Testbed) -> Target:
    """Start with a token, PostgreSQL, and a session, which saves a handshake on each call."""
    package = f"mcp-contextforge-gateway[postgres]=={CONTEXTFORGE}"
    python, folder = environment("contextforge", package, "mcp<2"), testbed.folder()
    env = {
        **dict.fromkeys(_CONTEXTFORGE_OFF, "false"),
        **{name: f"{secrets.token_urlsafe(36)}aZ9!" for name in _CONTEXTFORGE_SECRETS},
        "DATABASE_URL": testbed.database().replace("postgresql:", "postgresql+psycopg:"),
        "CACHE_TYPE": "memory",
        "LOG_LEVEL": "ERROR",
        "USE_STATEFUL_SESSIONS": "true",
        "SSRF_ALLOW_LOCALHOST": "true",
    }
    target = testbed.run(serve_asgi(python, "mcpgateway.main", folder, env=env))
    token = run_checked(
        *(python, "-m", "mcpgateway.utils.create_jwt_token"),
        *("--username", "admin@example.com", "--admin", "--exp", "600"),
        env=clean_environment() | env,
        cwd=folder,
    ).split()[-1]
    headers, url = {"Authorization": f"Bearer {token}"}, f"{target.url}/"
    with httpx2.Client(headers=headers, timeout=60, trust_env=False) as client:

        def post(method: str, params: dict, id: int | None = 1) -> httpx2.Response:
            body, defaults = build_request(method, params, revision=LEGACY, id=id)
            return _require_success(client.post(url, json=body, headers=defaults | headers))

        upstream = {"name": "proxied", "url": testbed.upstream.url, "transport": "STREAMABLEHTTP"}
        _require_success(client.post(target.url.replace("/mcp", "/gateways"), json=upstream))
        client_info = {"name": "benchmark", "version": "1"}
        initialize = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": client_info}
        headers["Mcp-Session-Id"] = post("initialize", initialize).headers["Mcp-Session-Id"]
        post("notifications/initialized", {}, id=None)
        tools = final_message(post("tools/list", {}))["result"]["tools"]
    (echo,) = (tool["name"] for tool in tools if tool["name"].endswith("echo"))
    return replace(
        target,
        url=url,
        tool=echo,
        headers=tuple(headers.items()),
        database_pid=testbed.postgres.pid,
    )


def _require_success(response: httpx2.Response) -> httpx2.Response:
    if not response.is_success:
        raise BenchmarkError(f"{response.url} answered {response.status_code}: {response.text}")
    return response


COMPARED_SERVERS = {
    "local": {
        "bare": ComparedServer("bare ASGI, the limit", bare_asgi, (MODERN,)),
        "gateway": ComparedServer("this gateway", keyed_gateway),
        "sdk": ComparedServer(f"official SDK {SDK}", official_sdk),
        "fastmcp": ComparedServer(f"fastmcp {FASTMCP}", fastmcp),
    },
    "proxied": {
        "nginx": ComparedServer("nginx, the limit", nginx, (MODERN,)),
        "gateway": ComparedServer("this gateway", proxying_gateway),
        "fastmcp": ComparedServer(f"fastmcp {FASTMCP} proxy", fastmcp_proxy),
        "contextforge": ComparedServer(f"ContextForge {CONTEXTFORGE}", contextforge, (LEGACY,)),
    },
}
