"""Putting the gateway's entry into a client's file, and keeping all else that the file holds."""

import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from gateway.config.clients import Client, jsonc
from gateway.config.editing import lock_for_editing, replace_file
from gateway.config.load import parse_toml, read_text
from gateway.errors import OperatorError
from gateway.jsontext import JsonObject, as_object

_GATEWAY_CREDENTIAL = re.compile(r"x-agent-key|gateway_agent_key|bearer gw[a-z]_", re.IGNORECASE)
# An earlier entry's ways to connect, which would compete with the new entry's.
_CONNECTION_KEYS = (
    *("type", "transport", "transportType", "url", "httpUrl", "serverUrl"),
    *("command", "args", "bearer_token_env_var"),
)
_CREDENTIAL_HEADERS = ("authorization", "x-agent-key")
_BY_HAND = "Leave out --write, and paste the entry yourself."


@dataclass(frozen=True, slots=True)
class WrittenFile:
    """What writing an entry did."""

    backup: Path | None  # None if the file is new
    replaced: bool  # whether it had an earlier entry of that name


def holds_gateway_credential(entry: object) -> bool:
    return bool(_GATEWAY_CREDENTIAL.search(str(entry)))


def format_entry(client: Client, name: str, entry: JsonObject) -> str:
    """Return the text of a file that has only this server."""
    document = {client.servers_key: {name: entry}}
    if client.syntax == "toml":
        return tomlkit.dumps(document)
    return json.dumps(document, indent=2) + "\n"


def check_writable(client: Client, name: str, entry: JsonObject) -> None:
    """Raise what `write_entry` would, without changing the file."""
    file = _real_file(client)
    with lock_for_editing(file):
        _merge(client, file, name, entry)
        tempfile.TemporaryFile(dir=file.parent).close()
        if file.exists():
            file.open("r+b").close()


def write_entry(client: Client, name: str, entry: JsonObject) -> WrittenFile:
    file = _real_file(client)
    with lock_for_editing(file):
        text, replaced = _merge(client, file, name, entry)
        backup = _back_up(file) if file.exists() else None
        replace_file(file, text.encode())
    return WrittenFile(backup, replaced)


def _real_file(client: Client) -> Path:
    return Path(os.path.realpath(client.user_file()))  # keep a symbolic link intact


def _back_up(file: Path) -> Path:
    suffixes = itertools.chain([".bak"], (f".{number}.bak" for number in itertools.count(2)))
    names = (file.with_name(file.name + suffix) for suffix in suffixes)
    backup = next(name for name in names if not os.path.lexists(name))
    replace_file(backup, file.read_bytes())
    return backup


def _merge(client: Client, file: Path, name: str, entry: JsonObject) -> tuple[str, bool]:
    """Return the file's new text, and whether it had an entry of that name."""
    text = read_text(file) if file.exists() else ""
    is_toml, key = client.syntax == "toml", client.servers_key
    if not is_toml and jsonc.is_blank(text):
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    parse = parse_toml if is_toml else jsonc.parse
    before = parse(text, file)
    if not isinstance(before, dict) or not isinstance(before.get(key) or {}, dict):
        raise OperatorError(f'{file}: it should hold an object, with its servers in "{key}".')
    servers = as_object(before.get(key))
    if name in servers and not holds_gateway_credential(servers[name]):
        raise OperatorError(
            f"{file}: its server {name} has no key of a gateway. Rename or remove it first."
        )
    after = before | {key: servers | {name: _updated(as_object(servers.get(name)), entry)}}
    try:
        edited = (_edit_toml if is_toml else _edit_json)(text, before, after)
        is_exact = parse(edited, file) == after
    except (ValueError, OperatorError):
        is_exact = False
    if not is_exact:
        raise OperatorError(f"{file}: editing it would lose a comment or a value. {_BY_HAND}")
    return edited, name in servers


def _updated(old: JsonObject, new: JsonObject) -> JsonObject:
    """Keep what the user added to an earlier entry, such as a tool filter or a proxy's header."""
    unused = ("env", "cwd") if "command" not in new else ()
    entry = {key: value for key, value in old.items() if key not in (*_CONNECTION_KEYS, *unused)}
    for key, value in new.items():
        if isinstance(value, dict):
            others = as_object(old.get(key)).items()
            entry[key] = {n: v for n, v in others if n.lower() not in _CREDENTIAL_HEADERS} | value
        else:
            entry[key] = value
    return entry


def _edit_json(text: str, before: JsonObject, after: JsonObject) -> str:
    for path, value in _changes(before, after):
        text = jsonc.with_value(text, path, value)
    return text


def _edit_toml(text: str, before: JsonObject, after: JsonObject) -> str:
    document = tomlkit.parse(text)
    for path, value in _changes(before, after):
        table: Any = document
        for key in path[:-1]:
            table = table[key]
        if path[-1] not in table and len(path) <= 2 and not isinstance(table, InlineTable):
            # Append it: inserting a table could separate a comment from what it describes.
            added = tomlkit.dumps({path[0]: value if len(path) == 1 else {path[1]: value}})
            if text.strip():
                added = ("\n" if text.endswith("\n") else "\n\n") + added
            return text + (added.replace("\n", "\r\n") if "\r\n" in text else added)
        table[path[-1]] = value
    edited = document.as_string()
    if edited.count("#") < text.count("#"):
        raise ValueError("a comment would be lost")
    return edited


def _changes(
    old: Any, new: Any, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the innermost members to set. An object that loses a member is set whole."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        for key, value in new.items():
            if key not in old or old[key] != value:
                yield from _changes(old.get(key), value, (*path, key))
    else:
        yield path, new
