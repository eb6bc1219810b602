"""The configuration formats of MCP clients, for `gateway connect` and `gateway import`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gateway.config.clients import locations
from gateway.jsontext import JsonObject


@dataclass(frozen=True, slots=True)
class Client:
    """Where an MCP client keeps its servers, and how it spells their settings."""

    name: str
    title: str
    user_file: Callable[[], Path]  # the file that applies to every project
    paths: tuple[str, ...]  # globs for the ends of its files' paths
    own_keys: tuple[str, ...] = ()  # a server's keys that no other client has
    syntax: Literal["json", "toml"] = "json"
    servers_key: str = "mcpServers"
    url_key: str | None = "url"  # None if its file takes only commands
    http_type: str | None = None  # the `type` that selects Streamable HTTP, if one is needed
    headers_key: str = "headers"
    variables: Literal["braced", "shell", "none"] = "braced"  # "shell" also has $NAME
    timeout_key: str = "timeout"
    timeout_unit: Literal["seconds", "milliseconds"] | None = None  # None if it has no such key

    def http_entry(self, url: str, headers: dict[str, str]) -> JsonObject:
        kind = {"type": self.http_type} if self.http_type else {}
        return {**kind, self.url_key or "url": url, self.headers_key: headers}


_CLIENTS = (
    Client(
        "claude-code",
        "Claude Code",
        locations.claude_code,
        paths=(".claude.json", ".mcp.json", ".claude-plugin/plugin.json"),
        own_keys=("headersHelper",),
        http_type="http",
        timeout_unit="milliseconds",
    ),
    Client(
        "claude-desktop",
        "Claude Desktop",
        locations.claude_desktop,
        paths=("claude_desktop_config.json",),
        url_key=None,
    ),
    Client("cursor", "Cursor", locations.cursor, paths=(".cursor/mcp.json",)),
    Client(
        "vscode",
        "VS Code",
        locations.vscode,
        paths=(".vscode/*.json", "User/*.json", "*.code-workspace"),
        own_keys=("sandboxEnabled",),
        servers_key="servers",
        http_type="http",
    ),
    Client(
        "codex",
        "Codex",
        locations.codex,
        paths=("*.toml",),
        syntax="toml",
        servers_key="mcp_servers",
        headers_key="http_headers",
        variables="none",
        timeout_key="tool_timeout_sec",
        timeout_unit="seconds",
    ),
    Client(
        "gemini",
        "Gemini CLI",
        locations.gemini,
        paths=(".gemini/settings.json", "gemini-extension.json"),
        own_keys=("httpUrl", "includeTools", "excludeTools", "trust"),
        # Current versions also take `url` with a type, but older ones read any `url` as SSE.
        url_key="httpUrl",
        variables="shell",
        timeout_unit="milliseconds",
    ),
    Client(
        "cline",
        "Cline",
        locations.cline,
        paths=("cline_mcp_settings.json",),
        own_keys=("autoApprove", "alwaysAllow", "transportType"),
        http_type="streamableHttp",
        timeout_unit="seconds",
    ),
    Client(
        "windsurf",
        "Windsurf",
        locations.windsurf,
        paths=("windsurf/mcp_config.json", ".codeium/mcp_config.json"),
        own_keys=("serverUrl",),
        url_key="serverUrl",
    ),
)
CLIENTS = {client.name: client for client in _CLIENTS}


def client_of(file: Path) -> Client | None:
    """Return the client that keeps a file at such a path."""
    return next((client for client in _CLIENTS if any(map(file.match, client.paths))), None)
