"""Patterns name what a grant is about: `analytics`, `github/list_*`, `run/ceo_agent` or `*`."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from gateway.errors import OperatorError

_CATEGORY_GLOB = re.compile(r"[A-Za-z0-9_*?-]+")
_WILDCARD = re.compile(r"[*?]|\[.*")  # with all that follows a set of characters
_MAX_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Pattern:
    """A glob over categories, and optionally one over their tools."""

    category: str
    tool: str | None  # None: the whole category, with its resources and prompts

    def __str__(self) -> str:
        return self.category if self.tool is None else f"{self.category}/{self.tool}"

    def matches_category(self, category: str) -> bool:
        return _glob_matches(self.category, category)

    def matches(self, category: str, tool: str | None) -> bool:
        """With no tool, whether it covers the category's resources and prompts."""
        if not self.matches_category(category):
            return False
        return self.tool is None or (tool is not None and _glob_matches(self.tool, tool))

    def tool_substring(self) -> str:
        """Return a text, possibly empty, that is in the name of every tool that this matches."""
        return max(_WILDCARD.split(self.tool or ""), key=len)

    def covers(self, other: "Pattern") -> bool:
        """Whether this matches everything that `other` does. When in doubt, it says False."""
        if not _glob_covers(self.category, other.category):
            return False
        return self.tool is None or (other.tool is not None and _glob_covers(self.tool, other.tool))


@lru_cache(maxsize=4096)
def parse_pattern(text: str) -> Pattern:
    category, slash, tool = text.partition("/")
    is_tool_valid = not slash or (tool and tool.isprintable() and tool == tool.strip())
    if len(text) > _MAX_LENGTH or not _CATEGORY_GLOB.fullmatch(category) or not is_tool_valid:
        raise OperatorError(
            f"{text[:_MAX_LENGTH]!r} is not a pattern. Write a category (analytics), "
            "some of its tools (github/list_*), or * for everything."
        )
    return Pattern(category, tool if slash else None)


def _glob_matches(glob: str, name: str) -> bool:
    # fnmatch would compile a regular expression even for a plain name.
    return fnmatchcase(name, glob) if "*" in glob or "?" in glob or "[" in glob else name == glob


def _glob_covers(wide: str, narrow: str) -> bool:
    # Only "*" can stand for another glob's wildcards.
    if wide in (narrow, "*"):
        return True
    return not {"?", "["} & set(wide) and "[" not in narrow and fnmatchcase(narrow, wide)
