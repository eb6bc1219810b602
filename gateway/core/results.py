"""The shape of a Python tool's result and of the gateway's own failures, and its schema."""

from typing import Any

from gateway.core.tool import ToolFailure
from gateway.jsontext import JsonObject
from gateway.locales import Locale

_COULD_NOT_RUN: dict[Locale, str] = {
    "en": "The tool could not run: ",
    "pt-BR": "Não foi possível executar a ferramenta: ",
}


def success(tool: str, result: Any, text: str) -> JsonObject:
    return {
        "content": [{"type": "text", "text": text}],
        "structuredContent": {"ok": True, "tool": tool, "result": result},
    }


def bare_failure(failure: ToolFailure, locale: Locale) -> JsonObject:
    text = _COULD_NOT_RUN[locale] + failure.message
    return {"content": [{"type": "text", "text": text}], "isError": True}


def unstructured_failure(failure: ToolFailure, locale: Locale) -> JsonObject:
    """Return a failure with its code and details in `_meta`, which fits any `outputSchema`."""
    details = {f"gateway/{name}": value for name, value in failure.details.items()}
    return bare_failure(failure, locale) | {"_meta": {"gateway/error": failure.code, **details}}


def structured_failure(tool: str, failure: ToolFailure, locale: Locale) -> JsonObject:
    error = {"code": failure.code, "message": failure.message, **failure.details}
    structured = {"ok": False, "tool": tool, "error": error}
    return bare_failure(failure, locale) | {"structuredContent": structured}


def output_schema(result_schema: JsonObject) -> JsonObject:
    """It allows failures too: some clients validate `structuredContent` even with `isError`."""
    result_schema = dict(result_schema)
    definitions = result_schema.pop("$defs", None)
    error = {
        "type": "object",
        "properties": {"code": {"type": "string"}, "message": {"type": "string"}},
        "required": ["code", "message"],
    }
    schema = {
        "type": "object",
        "properties": {
            "ok": {"type": "boolean"},
            "tool": {"type": "string"},
            "result": result_schema,
            "error": error,
        },
        "required": ["ok", "tool"],
    }
    return schema | {"$defs": definitions} if definitions else schema
