"""Adding tables to the TOML file's text."""

import tomlkit
from tomlkit.items import InlineTable

from gateway.jsontext import JsonObject
from gateway.terminal import printable


def with_upstream(text: str, name: str, table: JsonObject, disabled_reason: str = "") -> str:
    """Return the TOML text with one more upstream. The existing text stays as written."""
    document = tomlkit.parse(text)
    if isinstance(upstreams := document.get("upstreams"), InlineTable):
        upstreams[name] = _inline(table)
        return document.as_string()
    section = tomlkit.table()
    for key, value in table.items():
        section[key] = _inline(value) if isinstance(value, dict) else value
    if disabled_reason:
        section["enabled"] = tomlkit.item(False).comment(printable(disabled_reason))
    # Append it: inserting a table could separate a comment from what it describes.
    added = tomlkit.dumps({"upstreams": {name: section}})
    if text.strip():
        added = ("\n" if text.endswith("\n") else "\n\n") + added
    return text + (added.replace("\n", "\r\n") if "\r\n" in text else added)


def _inline(values: JsonObject) -> InlineTable:
    table = tomlkit.inline_table()
    for key, value in values.items():
        table[key] = _inline(value) if isinstance(value, dict) else value
    return table
