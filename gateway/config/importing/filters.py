"""A client's filter on a server's tools, and the grants that give the same access."""

import glob
import shlex
from dataclasses import dataclass

from gateway.config.importing.variables import SkipServer
from gateway.jsontext import JsonObject

_INCLUDE_KEYS = ("includeTools", "enabled_tools")
_EXCLUDE_KEYS = ("excludeTools", "disabled_tools", "disabledTools")


@dataclass(frozen=True, slots=True)
class ToolFilter:
    """The tools of a server that its client offers."""

    include: list[str] | None  # None for all of them
    exclude: list[str]

    def describe(self, category: str) -> str:
        def grant(tool: str) -> str:
            return f"gateway grant add AGENT {shlex.quote(f'{category}/{glob.escape(tool)}')}"

        if self.include is None:
            commands = [f"{grant(tool)} --deny" for tool in self.exclude]
            commands.append(f"gateway grant add AGENT {category}")
        else:
            commands = [grant(tool) for tool in self.include if tool not in self.exclude]
        if not commands:
            return "the client hides all of its tools"
        return f"the client hides some of its tools (for the same access: {'; '.join(commands)})"


def take_filter(entry: JsonObject) -> ToolFilter | None:
    """Remove the entry's filter keys. An empty list of included tools allows none."""
    include, exclude = _take_names(entry, _INCLUDE_KEYS), _take_names(entry, _EXCLUDE_KEYS)
    if include is None and not exclude:
        return None
    # Gemini CLI ignores what follows the name in "name(arguments)".
    return ToolFilter(include and [name.partition("(")[0] for name in include], exclude or [])


def _take_names(entry: JsonObject, keys: tuple[str, ...]) -> list[str] | None:
    found = None
    for key in keys:
        if (names := entry.pop(key, None)) is None:
            continue
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise SkipServer(f"its {key} is not a list of names")
        found = [*(found or []), *names]
    return found
