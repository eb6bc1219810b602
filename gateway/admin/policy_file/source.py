"""A policy file's text, and messages that name a place in it."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from gateway.admin.policy_file.layout import Layout
from gateway.admin.policy_file.quoting import dotted
from gateway.config.load import KeyPath
from gateway.errors import OperatorError

_MAX_MISTAKES = 50
_MAX_KEY_LENGTH = 200
_ERROR_LINE = re.compile(r"\(at line (\d+), column \d+\)")
# The first that is found, in tomllib's message or on the line that it names, gives the hint.
_SYNTAX_HINTS = {
    r"^(?:<{7}|={7}|>{7})": "Resolve the merge conflict.",
    r"^```": "Remove the Markdown fence.",
    r"\r.": "Save the file with LF or CRLF line endings.",
    r"^Cannot (?:declare|overwrite)|^Duplicate": "Write each table and key once.",
    r"^Unescaped '\\'": "Put a text that has backslashes in 'single quotes'.",
    r"[\u2018\u2019\u201c\u201d]": "Use straight quotes.",
    r"[\u00a0\u200b\u202f\u3000\ufeff]": "Remove the non-breaking or invisible space.",
    r"""^\s*\[[^"'\]]*[:@]""": 'Quote a name that has : or @ in it: [agents."run:ceo_agent"]',
    r"^Invalid value": 'Put a text in "quotes", and write true and false in lower case.',
    r"^Unclosed array": "Separate the items with commas, and end with ].",
    r"inline table|^Invalid initial": "Keep each { } on one line, with commas only between keys.",
}


class Finding(NamedTuple):
    """A mistake or a warning, with the key that it is about."""

    key: KeyPath
    text: str


class PolicyFileError(OperatorError):
    """A policy file has mistakes or failing tests. Its message has a line for each."""

    def __init__(self, mistakes: Sequence[str]) -> None:
        self.lines = list(mistakes[:_MAX_MISTAKES])
        if len(mistakes) > _MAX_MISTAKES:
            self.lines.append(f"There are {len(mistakes) - _MAX_MISTAKES} more.")
        super().__init__("\n".join(self.lines))


@dataclass(frozen=True)
class Source:
    """A policy file's text, and its name if it has one."""

    text: str
    name: str | None = None

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.text)

    def parse(self) -> dict[str, Any]:
        """Return the tables. Unlike in the settings, `${NAME}` is plain text."""
        try:
            return tomllib.loads(self.text, parse_float=_exact_number)
        except tomllib.TOMLDecodeError as error:
            raise PolicyFileError([self._syntax_error(str(error))]) from None
        except (RecursionError, ValueError, ArithmeticError):
            problem = "Not valid TOML: a number is too large, or a value is nested too deeply."
            raise PolicyFileError([self._at(None, problem)]) from None

    def describe(self, findings: Iterable[Finding]) -> list[str]:
        """Return a message for each finding, with its line and key, in the file's order."""
        placed = [(self.layout.line_of(key), key, text) for key, text in dict.fromkeys(findings)]
        return [
            self._at(line, f"{dotted(key)[:_MAX_KEY_LENGTH]}: {text}" if key else text)
            for line, key, text in sorted(placed, key=lambda one: one[0] or 0)
        ]

    def _at(self, line: int | None, message: str) -> str:
        if line is None:
            return f"{self.name}: {message}" if self.name else message
        return f"{self.name}:{line}: {message}" if self.name else f"Line {line}: {message}"

    def _syntax_error(self, message: str) -> str:
        lines, found = self.text.split("\n"), _ERROR_LINE.search(message)
        line = int(found[1]) if found else self.text.rstrip().count("\n") + 1
        evidence = f"{message}\n{lines[line - 1]}"
        hints = (hint for sign, hint in _SYNTAX_HINTS.items() if re.search(sign, evidence, re.M))
        return self._at(line, f"Not valid TOML: {message[:300]}. {next(hints, '')}".rstrip())


def _exact_number(text: str) -> object:
    """Give nan and inf a value that cannot be encoded, since JSON would turn them into null."""
    number = Decimal(text)
    return number if number.is_finite() else object()
