"""The aggregate endpoint's names and URIs. The functions are pure, so all workers agree."""

import hashlib
import re
from collections.abc import Iterable

from gateway.protocol import apps

_SEPARATOR = "__"  # no category's name contains it
_MAX_LENGTH = 64  # what model providers accept
_DISALLOWED = re.compile(r"[^A-Za-z0-9_-]")
_HASHED = re.compile(r"--[0-9a-f]{8}\Z")
SCHEME = "gateway:"
_VIEW_SCHEME = apps.SCHEME + "gateway-category/"  # a host refuses a view under any other scheme
_EXPRESSION = re.compile(r"\{([^{}]*)\}")
_SPANS_SLASHES = ("+", "#", "/")  # operators of RFC 6570


def aggregate_name(category: str, original: str) -> str:
    """Return `<category>__<name>`, cleaned and hashed if the name is too long or invalid.

    A name that only looks hashed is hashed too, so that it cannot collide with another.
    """
    prefix = category + _SEPARATOR
    if (
        original
        and len(prefix + original) <= _MAX_LENGTH
        and not _DISALLOWED.search(original)
        and not is_hashed(original)
    ):
        return prefix + original
    suffix = "--" + hashlib.sha256(original.encode()).hexdigest()[:8]
    cleaned = prefix + _DISALLOWED.sub("_", original[:_MAX_LENGTH])
    return cleaned[: _MAX_LENGTH - len(suffix)] + suffix


def split_name(name: str) -> tuple[str, str]:
    """Return the category, which is empty if the name has none, and the rest."""
    category, separator, rest = name.partition(_SEPARATOR)
    return (category, rest) if separator else ("", name)


def is_hashed(name: str) -> bool:
    return _HASHED.search(name[-10:]) is not None


def original_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate that a hashed name was made from."""
    category = split_name(name)[0]
    return next(
        (original for original in candidates if aggregate_name(category, original) == name), None
    )


def uri_prefix(category: str) -> str:
    """Return the prefix that routes a URI to a category."""
    return f"{SCHEME}{category}/"


def prefixed_uri(category: str, uri: str) -> str:
    return f"{_VIEW_SCHEME if apps.is_view_uri(uri) else SCHEME}{category}/{uri}"


def has_prefix(uri: str) -> bool:
    return uri.startswith((SCHEME, _VIEW_SCHEME))


def split_uri(uri: str) -> tuple[str, str]:
    """Return the category and the upstream's own URI, given a prefixed URI."""
    scheme = SCHEME if uri.startswith(SCHEME) else _VIEW_SCHEME
    category, _, original = uri.removeprefix(scheme).partition("/")
    return category, original


def matches_template(template: str, uri: str) -> bool:
    """Return whether a URI template could produce a URI. It never backtracks, so it is fast."""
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
    """Return whether two templates might produce the same URI. When in doubt, return True."""
    shorter, longer = sorted((template.partition("{")[0], other.partition("{")[0]), key=len)
    return longer.startswith(shorter)
