"""What to paste to use a new key: a curl line, and a client's configuration."""

import shlex
from collections.abc import Sequence

from gateway import jsontext
from gateway.catalog.catalog import Catalog
from gateway.core.grant import Grant
from gateway.jsontext import JsonObject


def granted_urls(catalog: Catalog, grants: Sequence[Grant], base_url: str) -> dict[str, str]:
    """Servers by name: the one category that the grants open, or else all at /mcp."""
    allows = [grant.pattern for grant in grants if grant.effect != "deny"]
    names = [name for name in catalog.categories if any(allow.reaches(name) for allow in allows)]
    names = names or [name for name, backend in catalog.categories.items() if backend.public]
    if len(names) > 1:
        return {catalog.settings.name: f"{base_url}/mcp"}
    return {name: f"{base_url}/mcp/{name}" for name in names}


def curl_line(url: str, key: str) -> str:
    body = jsontext.encode_text({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    return shlex.join(["curl", url, "-H", f"X-Agent-Key: {key}", "-d", body])


def client_configuration(urls: dict[str, str], key: str) -> JsonObject:
    servers = {
        name: {"type": "http", "url": url, "headers": {"X-Agent-Key": key}}
        for name, url in urls.items()
    }
    return {"mcpServers": servers}
