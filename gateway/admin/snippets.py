"""Ready-to-paste examples for a new key: a curl command and an MCP client's configuration."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from gateway import jsontext
from gateway.catalog import Catalog
from gateway.core.grant import Grant
from gateway.jsontext import JsonObject


@dataclass(frozen=True, slots=True)
class Snippets:
    """Two ways to try a key."""

    curl: str
    configuration: JsonObject


def key_snippets(
    catalog: Catalog, grants: Sequence[Grant], key: str, base_url: str
) -> Snippets | None:
    """Return None if the key can reach no category."""
    allows = [grant.pattern for grant in grants if grant.effect != "deny"]
    names = [
        name for name in catalog.categories if any(allow.matches_category(name) for allow in allows)
    ]
    names = names or [name for name, backend in catalog.categories.items() if backend.public]
    if not names:
        return None
    if len(names) == 1:
        name, url = names[0], f"{base_url}/mcp/{names[0]}"
    else:  # the aggregate endpoint serves them all
        name, url = catalog.settings.name, f"{base_url}/mcp"
    body = jsontext.encode_text({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    server = {"type": "http", "url": url, "headers": {"X-Agent-Key": key}}
    return Snippets(
        curl=shlex.join(["curl", url, "-H", f"X-Agent-Key: {key}", "-d", body]),
        configuration={"mcpServers": {name: server}},
    )
