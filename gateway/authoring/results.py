"""`Reply` and `ToolError`, with which a tool sets its text or reports a failure."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Reply(Generic[T_co]):
    """A result with custom text for the model. Many clients show only the text."""

    result: T_co
    text: str


class ToolError(Exception):
    """A failure to report to the caller. Any other exception becomes an internal error."""

    def __init__(
        self,
        message: str,
        *,
        code: Literal["tool_error", "invalid_arguments", "tool_unavailable"] = "tool_error",
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
