"""Where each key and comment stands in a TOML text. Neither tomllib nor tomlkit reports that."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gateway.config.load import KeyPath

_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\])*"'
    r"|'''.*?'{3,5}|'[^']*'"
    r"""|#[^\r\n]*|[\n\[\]{}=,]|[^\s\[\]{}=,#"']+""",
    re.DOTALL,
)


class _Token(NamedTuple):
    text: str  # empty at the end of the file
    line: int


@dataclass(frozen=True, slots=True)
class Statement:
    """A table's header, or a key and its value outside any brackets."""

    key: KeyPath
    first_line: int
    last_line: int
    is_header: bool


class Layout:
    """The lines of the keys, statements and comments of a text that is valid TOML."""

    def __init__(self, text: str) -> None:
        self.lines: dict[KeyPath, int] = {}  # in the file's order, with arrays' elements
        self.statements: list[Statement] = []
        self.comments: dict[int, str] = {}
        self._array_lengths: Counter[KeyPath] = Counter()
        self._tokens = self._scan(text)
        self._token = next(self._tokens)
        table: KeyPath = ()
        while self._skip("\n"):
            first_line, is_header = self._token.line, self._token.text == "["
            if is_header:
                key = table = self._header()
            else:
                key = self._pair(table)
            self.statements.append(Statement(key, first_line, self._token.line, is_header))

    def line_of(self, key: KeyPath) -> int | None:
        """Return the line of a key or, if it is absent, of the nearest table around it."""
        while key and key not in self.lines:
            key = key[:-1]
        return self.lines.get(key)

    def _scan(self, text: str) -> Iterator[_Token]:
        line = 1
        for token in _TOKEN.findall(text):
            if token.startswith("#"):
                self.comments[line] = token.rstrip()
            else:
                yield _Token(token, line)
                line += token.count("\n")
        yield _Token("", line)

    def _take(self) -> str:
        taken, self._token = self._token, next(self._tokens)
        return taken.text

    def _skip(self, *texts: str) -> str:
        """Pass over these tokens, and return the next one without taking it."""
        while self._token.text in texts:
            self._take()
        return self._token.text

    def _key(self, end: str) -> list[str]:
        source = "".join(iter(self._take, end))
        if '"' not in source and "'" not in source:
            return source.split(".")
        names, table = [], tomllib.loads(f"{source} = 0")
        while table:
            [(name, table)] = table.items()
            names.append(name)
        return names

    def _header(self) -> KeyPath:
        line = self._token.line
        self._take()
        is_array = self._token.text == "["
        self._skip("[")
        *parents, name = self._key("]")
        self._skip("]")
        key: KeyPath = ()
        for parent in parents:
            key = self._note((*key, parent), line)
            if length := self._array_lengths[key]:
                key = (*key, length - 1)
        key = self._note((*key, name), line)
        if is_array:
            self._array_lengths[key] += 1
            key = self._note((*key, self._array_lengths[key] - 1), line)
        return key

    def _pair(self, key: KeyPath) -> KeyPath:
        line = self._token.line
        for name in self._key("="):
            key = self._note((*key, name), line)
        self._value(key)
        return key

    def _value(self, key: KeyPath) -> None:
        opening, index = self._take(), 0
        if opening in ("[", "{"):
            while self._skip("\n", ",") not in ("]", "}"):
                if opening == "{":
                    self._pair(key)
                else:
                    self._value(self._note((*key, index), self._token.line))
                    index += 1
            self._take()
        while self._token.text not in ("\n", ",", "]", "}", ""):  # the time after a date
            self._take()

    def _note(self, key: KeyPath, line: int) -> KeyPath:
        self.lines.setdefault(key, line)
        return key
