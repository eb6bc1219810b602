"""Finding the servers in a client's configuration file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gateway.config.clients import CLIENTS, Client, client_of, jsonc
from gateway.config.load import parse_toml, read_text
from gateway.errors import OperatorError
from gateway.jsontext import JsonObject, as_object

_SERVERS_KEYS = tuple(dict.fromkeys(client.servers_key for client in CLIENTS.values()))
_CODEX_TABLE = re.compile(r"^[ \t]*\[mcp_servers\b", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ClientServer:
    """One server as a client's file declares it."""

    name: str
    entry: Any
    file: Path
    workspace: Path | None  # the project's folder, where the client would start it
    inputs: JsonObject  # what VS Code asks the user for, by id
    disabled: bool
    client: Client | None = None  # None if neither the file's path nor its keys tell


def read_servers(file: Path, client: Client | None = None) -> list[ClientServer]:
    text, path = read_text(file), file.absolute()
    client = client or client_of(path) or (CLIENTS["codex"] if _CODEX_TABLE.search(text) else None)
    parse = parse_toml if client and client.syntax == "toml" else jsonc.parse
    servers = list(_all_servers(as_object(parse(text, file)), path))
    if not servers:
        raise OperatorError(
            f'{file}: it names no server in "mcpServers", "servers" or "mcp_servers".'
        )
    client = client or _client_by_keys(servers)
    return [replace(server, client=client) for server in servers]


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _all_servers(top: JsonObject, file: Path) -> Iterator[ClientServer]:
    workspace = _workspace_of(file)
    # A plug-in's .mcp.json has its servers at the top.
    if not top.keys() & set(_SERVERS_KEYS) and any(map(_is_server, top.values())):
        top = {"mcpServers": {k: entry for k, entry in top.items() if isinstance(entry, dict)}}
    yield from _servers_in(top, file, workspace)
    # VS Code's settings.json, alone or inside a .code-workspace file.
    for settings in (top, as_object(top.get("settings"))):
        flat = {"servers": settings.get("mcp.servers"), "inputs": settings.get("mcp.inputs")}
        yield from _servers_in(as_object(settings.get("mcp")) or flat, file, workspace)
    for folder, project in as_object(top.get("projects")).items():
        yield from _servers_in(as_object(project), file, Path(folder))


def _is_server(entry: object) -> bool:
    return bool(as_object(entry).keys() & {"command", "url"})


def _servers_in(section: JsonObject, file: Path, workspace: Path | None) -> Iterator[ClientServer]:
    inputs = {str(as_object(one).get("id")): one for one in as_list(section.get("inputs"))}
    for key in _SERVERS_KEYS:
        for name, entry in as_object(section.get(key)).items():
            disabled = name in as_list(section.get("disabledMcpServers"))
            disabled = disabled or _is_disabled_in_gemini(name, section, file)
            yield ClientServer(name, entry, file, workspace, inputs, disabled)


def _is_disabled_in_gemini(name: str, section: JsonObject, file: Path) -> bool:
    lists, wanted = as_object(section.get("mcp")), name.lower().strip()
    allowed, excluded = (
        [str(one).lower().strip() for one in as_list(lists.get(key))]
        for key in ("allowed", "excluded")
    )
    if wanted in excluded or (allowed and wanted not in allowed):
        return True
    states = file.with_name("mcp-server-enablement.json")  # written by `gemini mcp disable`
    if not states.is_file():
        return False
    state = as_object(jsonc.parse(read_text(states), states)).get(wanted)
    return as_object(state).get("enabled") is False


def _client_by_keys(servers: list[ClientServer]) -> Client | None:
    """Recognize a file that was copied or renamed, if it has the keys of exactly one client."""
    keys = {key for server in servers for key in as_object(server.entry)}
    found = [client for client in CLIENTS.values() if keys.intersection(client.own_keys)]
    return found[0] if len(found) == 1 else None


def _workspace_of(file: Path) -> Path | None:
    folder = file.parent.resolve()
    if file.name == ".mcp.json" or file.suffix == ".code-workspace":
        return folder
    # In the home folder, these hold the servers of every project.
    is_client_folder = folder.name in (".vscode", ".cursor", ".gemini", ".codex")
    return folder.parent if is_client_folder and folder.parent != Path.home().resolve() else None
