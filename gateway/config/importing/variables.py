"""Rewriting the clients' `${...}` as the TOML file's own."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from gateway.config.importing.servers import ClientServer
from gateway.config.load import VARIABLE
from gateway.jsontext import as_object

_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_WORKSPACE = ("workspaceFolder", "workspaceRoot", "workspacePath", "workspaceFolderBasename", "cwd")
_UNBRACED = re.compile(rf"\$({_NAME.pattern})")
_LIKELY_UNBRACED = re.compile(r"(?:^|=|(?i:bearer|basic|token) )\$[A-Z_][A-Z0-9_]+(?:$|[/&])")


class SkipServer(Exception):
    """A server cannot be imported. The message says why, without the server's values."""


def unknown_client(ambiguity: str) -> SkipServer:
    return SkipServer(f"{ambiguity}; name the file's client with --client")


def literal(text: str) -> str:
    """Escape the text, so that loading it expands no variable."""
    return VARIABLE.sub(lambda found: f"${found[0]}", text)


def required_variables(text: str) -> list[str]:
    found = (match.groups() for match in VARIABLE.finditer(text))
    return [name for escaped, name, default in found if not escaped and default is None]


def translate(text: str, server: ClientServer, *, expanded_by_child: Collection[str] = ()) -> str:
    syntax = server.client.variables if server.client else None
    if syntax == "none":
        return literal(text)
    if syntax == "shell":
        text = _UNBRACED.sub(lambda v: v[0] if v[1] in expanded_by_child else f"${{{v[1]}}}", text)
    elif syntax is None and _LIKELY_UNBRACED.search(text):
        raise unknown_client("it has a $NAME, which is a variable only in Gemini CLI")

    def replace(found: re.Match[str]) -> str:
        inside = found[1]
        if inside in expanded_by_child:
            return literal(found[0])
        if (fixed := _fixed_value(inside, server)) is not None:
            return literal(fixed)
        reference = _reference(inside, server)
        if reference and text.endswith("$", 0, found.start()):
            raise SkipServer("it has a $ just before a variable, which the TOML file cannot say")
        return reference or found[0]

    return _PLACEHOLDER.sub(replace, text)


def _fixed_value(inside: str, server: ClientServer) -> str | None:
    if inside in _WORKSPACE:
        if server.workspace is None:
            raise SkipServer(f"it uses ${{{inside}}}, but the file is not in a project's folder")
        return server.workspace.name if inside.endswith("Basename") else str(server.workspace)
    if inside in ("CLAUDE_PLUGIN_ROOT", "extensionPath"):
        folder = server.file.parent.resolve()
        return str(folder.parent if folder.name == ".claude-plugin" else folder)
    return {"userHome": str(Path.home()), "pathSeparator": os.sep, "/": os.sep}.get(inside)


def _reference(inside: str, server: ClientServer) -> str | None:
    """Translate a client's variable. Return None for anything else, such as a shell's `${1}`."""
    kind, _, name = inside.partition(":")
    if VARIABLE.fullmatch(f"${{{inside}}}"):
        return f"${{{inside}}}"
    if kind == "env" and VARIABLE.fullmatch(f"${{{name}}}"):
        return f"${{{name}}}"
    if kind == "input":
        default = as_object(server.inputs.get(name)).get("default")
        has_default = isinstance(default, str) and default and "}" not in default
        return f"${{{_input_variable(server.name, name)}{f':-{default}' if has_default else ''}}}"
    if kind in ("env", "config", "command", "file", *_WORKSPACE):
        raise SkipServer(f"it uses ${{{kind}:...}}, which only the client can fill in")
    if inside.startswith("user_config."):
        raise SkipServer("it uses ${user_config...}, which only the client can fill in")
    return None


def _input_variable(server: str, input_id: str) -> str:
    """Prefix the server's name, so that an input such as `path` reads no unrelated variable."""
    prefix, rest = (re.sub(r"[^A-Z0-9]+", "_", s.upper()).strip("_") for s in (server, input_id))
    name = f"{prefix}_{rest.removeprefix(f'{prefix}_')}"
    return name if _NAME.fullmatch(name) else f"_{name}"
