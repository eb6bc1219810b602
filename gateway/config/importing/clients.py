"""Finding the servers in a configuration file of Claude Desktop, Claude Code, Cursor or VS Code."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyjson5

from gateway.config.load import read_text
from gateway.errors import OperatorError
from gateway.jsontext import JsonObject, as_object

_COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')""", re.DOTALL
)
_JSON_ESCAPE = re.compile(r"""\\(["'\\/bfnrt]|u[0-9A-Fa-f]{4})""")


@dataclass(frozen=True, slots=True)
class ClientServer:
    """One server as a client's file declares it."""

    name: str
    entry: Any
    workspace: Path | None  # the project's folder, where the client would start it
    inputs: JsonObject  # what VS Code asks the user for, by id
    disabled: bool


def read_servers(file: Path) -> list[ClientServer]:
    top = as_object(_parse(read_text(file), file))
    workspace = _workspace_of(file.absolute())
    servers = list(_servers_in(top, workspace))
    # VS Code's settings.json, alone or inside a .code-workspace file.
    for settings in (top, as_object(top.get("settings"))):
        flat = {"servers": settings.get("mcp.servers"), "inputs": settings.get("mcp.inputs")}
        servers += _servers_in(as_object(settings.get("mcp")) or flat, workspace)
    for folder, project in as_object(top.get("projects")).items():
        servers += _servers_in(as_object(project), Path(folder))
    if not servers:
        raise OperatorError(f'{file}: it names no server in an "mcpServers" or "servers" object.')
    return servers


def _servers_in(section: JsonObject, workspace: Path | None) -> Iterator[ClientServer]:
    inputs = {str(as_object(one).get("id")): one for one in _as_list(section.get("inputs"))}
    disabled = _as_list(section.get("disabledMcpServers"))
    for key in ("mcpServers", "servers"):
        for name, entry in as_object(section.get(key)).items():
            yield ClientServer(name, entry, workspace, inputs, name in disabled)


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _workspace_of(file: Path) -> Path | None:
    folder = file.parent.resolve()
    if file.name == ".mcp.json" or file.suffix == ".code-workspace":
        return folder
    # Cursor's file in the home folder is for every project.
    if folder.name in (".vscode", ".cursor") and folder.parent != Path.home().resolve():
        return folder.parent
    return None


def _parse(text: str, file: Path) -> Any:
    try:
        # Try this first: it accepts the lone surrogates that end up in Claude Code's history.
        return json.loads(text)
    except (ValueError, RecursionError):
        _refuse_lone_backslashes(text, file)
    try:
        return pyjson5.decode(text, maxdepth=200)
    except pyjson5.Json5DecoderException as error:
        if not _COMMENT_OR_STRING.sub("", text).lstrip().startswith("{"):
            raise OperatorError(f"{file}: not valid JSON: it should start with {{.") from None
        # Report only the position: the rest of the error holds the file's values.
        near = re.search(r"near (\d+)", error.message or "")
        place = f" near line {_line_at(text, int(near[1]) - 1)}" if near else ""
        raise OperatorError(
            f"{file}: not valid JSON{place}. Look for a missing comma, quote or bracket."
        ) from None


def _refuse_lone_backslashes(text: str, file: Path) -> None:
    """Refuse unescaped backslashes, which JSON5 would silently drop from a Windows path."""
    for found in _COMMENT_OR_STRING.finditer(text):
        if found[1] and "\n" not in found[1] and "\\" in _JSON_ESCAPE.sub("", found[1]):
            line = _line_at(text, found.start())
            raise OperatorError(f"{file}: not valid JSON at line {line}. Write each \\ as \\\\.")


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, max(position, 0)) + 1
