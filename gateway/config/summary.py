"""The TOML file as a flat table of keys, in a form that can be shown with no secret in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel

from gateway.config.load import VARIABLE
from gateway.config.models import Settings
from gateway.config.section import fields_by_key

HIDDEN = "[hidden]"


@dataclass(frozen=True, slots=True)
class Summary:
    """A file's values by dotted key. Variables are not substituted."""

    written: dict[str, Any]
    shown: dict[str, Any]

    @property
    def hidden(self) -> dict[str, Any]:
        """The values that are not shown whole."""
        return {key: value for key, value in self.written.items() if value != self.shown[key]}


def summarize(table: Mapping[str, Any]) -> Summary:
    entries = list(_entries(table, Settings, ""))
    return Summary(
        {key: written for key, written, _ in entries}, {key: shown for key, _, shown in entries}
    )


def _entries(
    table: Mapping[str, Any], model: type[BaseModel], prefix: str
) -> Iterator[tuple[str, Any, Any]]:
    """Yield each key, its value and what is shown of it. `repr=False` marks a secret field."""
    if prefix and not table:  # an empty table can add a category or an agent
        yield prefix.removesuffix("."), {}, {}
    for name, value in table.items():
        key, field = prefix + name, fields_by_key(model).get(name)
        if field is None:  # a category's own setting
            yield key, value, HIDDEN
        elif isinstance(value, list) and (section := _section_in(*get_args(field.annotation))):
            for index, inner in enumerate(value):
                yield from _entries(inner, section, f"{key}.{index}.")
        elif not isinstance(value, dict):
            if name == "command" and len(str(value).split()) > 1:  # pasted with its arguments
                yield key, value, HIDDEN
            elif field.repr:
                yield key, value, _without_defaults(value)
            else:
                yield key, value, _origin(value) if name.endswith("url") else HIDDEN
        elif section := _section_in(field.annotation, *_if_optional(field.annotation)):
            yield from _entries(value, section, f"{key}.")
        else:
            section = _section_in(*get_args(field.annotation))
            for inner_name, inner in value.items():
                if section and isinstance(inner, dict):
                    yield from _entries(inner, section, f"{key}.{inner_name}.")
                else:
                    yield f"{key}.{inner_name}", inner, HIDDEN


def _if_optional(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if type(None) in get_args(annotation) else ()


def _section_in(*types: Any) -> type[BaseModel] | None:
    return next((t for t in types if isinstance(t, type) and issubclass(t, BaseModel)), None)


def _without_defaults(value: Any) -> Any:
    """Hide the default in `${NAME:-default}`, which is as secret as the variable."""
    if isinstance(value, list):
        return [_without_defaults(inner) for inner in value]
    if isinstance(value, str):
        return VARIABLE.sub(lambda m: f"${m[1]}{{{m[2]}:-{HIDDEN}}}" if m[3] else m[0], value)
    return value if isinstance(value, int | float) else HIDDEN


def _origin(url: Any) -> str:
    """Keep only the scheme and the host: some services put their token in the path."""
    try:
        parts = urlsplit(str(url))
    except ValueError:
        return HIDDEN
    # After an unescaped password, the parser's idea of the host may be part of that password.
    if not parts.hostname or "$" in parts.netloc or "@" in "".join(parts[2:]):
        return HIDDEN
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    return origin if origin == url else f"{origin}/{HIDDEN}"
