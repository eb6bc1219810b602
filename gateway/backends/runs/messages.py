"""The request and response bodies of POST /run."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from gateway.folding import fields
from gateway.jsontext import JsonObject, as_object
from gateway.protocol.errors import Reason, Refusal, quoted

Decision = Literal["acted", "skipped", "failed"]

_LIKE_DRY_RUN = re.compile(r"dry[ _-]?run", re.IGNORECASE)
_FIELDS = fields("dry_run", context=fields("agent_name", "triggered_by", "payload", "dry_run"))


@dataclass(slots=True)
class RunRequest:
    """The parsed body of POST /run."""

    body: JsonObject
    triggered_by: str | None
    payload: JsonObject
    dry_run: bool
    inputs: Any = None  # the payload as a Python agent's own model


def agent_name_in(body: object) -> str | None:
    name = as_object(as_object(body).get("context")).get("agent_name")
    return name if isinstance(name, str) else None


def read_request(body: JsonObject) -> RunRequest:
    """Parse the body. Unknown fields are kept, because remote agents may read them."""
    context = as_object(body.get("context"))
    triggered_by, payload = context.get("triggered_by"), context.get("payload")
    if not isinstance(triggered_by, str | None):
        raise invalid_request("'context.triggered_by' must be a string.")
    if not isinstance(payload, dict | None):
        raise invalid_request("'context.payload' must be an object.")
    dry_run = _is_dry_run(body, context)
    if variant := _FIELDS.find_variant(body):
        raise invalid_request(variant.advice)
    return RunRequest(body, triggered_by, payload or {}, dry_run)


def _is_dry_run(*places: JsonObject) -> bool:
    """Read `dry_run`. Ignoring a misspelt or misplaced flag would make a dry run act."""
    flags = [pair for place in places for pair in place.items() if _LIKE_DRY_RUN.fullmatch(pair[0])]
    for name, value in flags:
        if name != "dry_run":
            raise invalid_request(f"'{quoted(name)}' is not a field. Did you mean 'dry_run'?")
        if not isinstance(value, bool | None):
            raise invalid_request("'dry_run' must be true or false.")
    return any(value for _, value in flags)


def invalid_request(problem: str) -> Refusal:
    return Refusal(Reason.INVALID_ARGUMENTS, f"Invalid request: {problem}")


def answer(decision: Decision, reasoning: str, result: JsonObject | None = None) -> JsonObject:
    return {
        "success": decision != "failed",
        "result": result or {},
        "decision": decision,
        "reasoning": reasoning,
    }


def failure(code: str, reasoning: str) -> JsonObject:
    """Build a failed answer. `code` is one of the call log's outcomes."""
    return answer("failed", reasoning) | {"code": code}
