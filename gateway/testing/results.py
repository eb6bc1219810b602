"""What a call in a test returns or raises."""

from dataclasses import dataclass
from typing import Any

from gateway.core.call import Answer
from gateway.jsontext import JsonObject, as_object


@dataclass(frozen=True, slots=True)
class CallResult:
    """The result of a tool call that succeeded."""

    value: Any  # a Python tool's return value as JSON, or an upstream's `structuredContent`
    text: str  # what a model reads
    raw: JsonObject  # the whole MCP result


class CallError(Exception):
    """A call or a run that was refused, was held for approval, or failed."""

    def __init__(self, outcome: str, message: str, approval_id: str | None = None) -> None:
        super().__init__(outcome, message, approval_id)
        self.outcome = outcome  # as in the call log
        self.message = message
        self.approval_id = approval_id

    def __str__(self) -> str:
        return f"{self.outcome}: {self.message}"


def tool_result(answer: Answer, *, is_wrapped: bool) -> CallResult:
    """Return a tool's result, or raise CallError. A Python tool's result `is_wrapped`."""
    raw = answer.result
    structured = raw.get("structuredContent")
    text = "\n".join(item["text"] for item in raw.get("content", ()) if item["type"] == "text")
    if answer.outcome == "ok":
        return CallResult(as_object(structured)["result"] if is_wrapped else structured, text, raw)
    if is_wrapped:
        error = as_object(structured)["error"]
        raise CallError(answer.outcome, error["message"], error.get("approval_id"))
    raise CallError(answer.outcome, text, as_object(raw.get("_meta")).get("gateway/approval_id"))


def run_result(answer: Answer) -> JsonObject:
    """Return the response of POST /run, or raise CallError."""
    if answer.outcome != "ok":
        response = answer.result
        raise CallError(answer.outcome, response["reasoning"], response.get("approval_id"))
    return answer.result
