"""Localized messages. Clients match the pt-BR ones, so their wording is fixed."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from gateway import ToolError

PORTUGUESE = "pt-BR"


@dataclass(frozen=True, slots=True)
class Text:
    """A message template in English and in pt-BR."""

    english: str
    portuguese: str

    def render(self, locale: str, /, **values: object) -> str:
        return (self.portuguese if locale == PORTUGUESE else self.english).format(**values)

    def error(self, locale: str, /, **values: object) -> ToolError:
        return ToolError(self.render(locale, **values))


_AND = Text("{others} and {last}", "{others} e {last}")


def join_with_and(locale: str, items: Sequence[str]) -> str:
    *others, last = items
    return _AND.render(locale, others=", ".join(others), last=last) if others else last


def quoted(typed: str) -> str:
    """Quote a caller's input, truncated for use in an error message."""
    return repr(typed if len(typed) <= 40 else typed[:40] + "…")


def normalized(typed: str) -> str:
    """Return the text in lower case, with no accents and with single spaces."""
    letters = unicodedata.normalize("NFKD", typed.casefold())
    kept = (letter for letter in letters if unicodedata.category(letter) not in ("Mn", "Cf"))
    return " ".join("".join(kept).split())
