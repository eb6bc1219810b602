"""What tools, prompts and resources are called here. Pure functions, so every worker agrees."""

import hashlib
import re
from collections.abc import Iterable

_SEPARATOR = "__"  # no category's name holds it
_MAX_LENGTH = 64  # what model providers take
_UNCLEAN = re.compile(r"[^A-Za-z0-9_-]")
_HASHED = re.compile(r"--[0-9a-f]{8}\Z")
SCHEME = "gateway:"
_EXPRESSION = re.compile(r"\{([^{}]*)\}")
_SPANS_SLASHES = ("+", "#", "/")  # operators of RFC 6570


def aggregate_name(category: str, own: str) -> str:
    """A name that only looks hashed is hashed too, so that it cannot take another's place."""
    prefix = category + _SEPARATOR
    if own and len(prefix + own) <= _MAX_LENGTH and not _UNCLEAN.search(own) and not is_hashed(own):
        return prefix + own
    mark = "--" + hashlib.sha256(own.encode()).hexdigest()[:8]
    return (prefix + _UNCLEAN.sub("_", own[:_MAX_LENGTH]))[: _MAX_LENGTH - len(mark)] + mark


def split_name(name: str) -> tuple[str, str]:
    """The category and the rest. The category is empty if the name has none."""
    category, separator, rest = name.partition(_SEPARATOR)
    return (category, rest) if separator else ("", name)


def is_hashed(name: str) -> bool:
    return _HASHED.search(name[-10:]) is not None


def own_name(name: str, candidates: Iterable[str]) -> str | None:
    """Which of its category's own names a hashed name stands for."""
    category = split_name(name)[0]
    return next((own for own in candidates if aggregate_name(category, own) == name), None)


def uri_prefix(category: str) -> str:
    """What goes before a URI that would not say by itself whose it is."""
    return f"{SCHEME}{category}/"


def looks_prefixed(uri: str) -> bool:
    return uri.startswith(SCHEME)


def split_uri(uri: str) -> tuple[str, str]:
    """The category and the server's own URI, of a URI that looks prefixed."""
    category, _, own = uri.removeprefix(SCHEME).partition("/")
    return category, own


def fits(template: str, uri: str) -> bool:
    """Whether a URI template could have made a URI. It never backtracks, so it is always quick."""
    first, *rest = _EXPRESSION.split(template)
    if not uri.startswith(first):
        return False
    position = len(first)
    for index in range(0, len(rest), 2):
        expression, literal = rest[index : index + 2]
        is_last = index + 2 == len(rest)
        found = uri.rfind(literal, position) if is_last else uri.find(literal, position)
        if found < 0 or ("/" in uri[position:found] and not expression.startswith(_SPANS_SLASHES)):
            return False
        position = found + len(literal)
    return position == len(uri)


def may_overlap(template: str, other: str) -> bool:
    """Whether two templates might make the same URI. It errs towards True."""
    shorter, longer = sorted((template.partition("{")[0], other.partition("{")[0]), key=len)
    return longer.startswith(shorter)
