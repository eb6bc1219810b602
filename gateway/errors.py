"""Errors that an operator can fix, and spelling hints for their messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class OperatorError(Exception):
    """An error that is shown as a message, not a traceback. It must contain no secret."""


class NotFound(OperatorError):
    """The agent, key or other thing that was named does not exist."""


class Forbidden(OperatorError):
    """The request is valid, but this operator may not make it."""


class Conflict(OperatorError):
    """The request is valid, but the current state of its target does not allow it."""


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known word, or an empty string."""
    near = get_close_matches(typed[:100], list(known), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""
