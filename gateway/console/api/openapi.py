"""Generate the OpenAPI document from the operations' type annotations."""

import inspect
import re
from collections.abc import Sequence
from types import GenericAlias
from typing import Any, get_args, get_origin

import msgspec

from gateway.audit.changes import MAX_REASON_LENGTH
from gateway.console.api.operation import MEDIA_TYPES, Download, Operation
from gateway.jsontext import JsonObject
from gateway.version import __version__

PREFIX = "/admin/api"

_REASON = {
    "type": "string",
    "maxLength": MAX_REASON_LENGTH,
    "description": "Why, for the record of changes.",
}
_ERROR_RESPONSES = {
    "401": "The admin token is missing, unknown or revoked.",
    "403": "The admin is read-only.",
    "404": "The named resource does not exist.",
    "409": "The resource's current state does not allow this.",
    "422": "A field is missing, unknown or wrong.",
    "default": "Any other failure.",
}


class Problem(msgspec.Struct):
    """An error's code and message."""

    code: str
    message: str


class Failure(msgspec.Struct):
    """The body of every error response."""

    error: Problem


def openapi_document(operations: Sequence[Operation]) -> JsonObject:
    results = [
        GenericAlias(list, get_args(one.response_type)) if _is_download(one) else one.response_type
        for one in operations
    ]
    (failure, *result_schemas), schemas = msgspec.json.schema_components(
        [Failure, *results], ref_template="#/components/schemas/{name}"
    )
    paths: dict[str, JsonObject] = {}
    for operation, result in zip(operations, result_schemas, strict=True):
        paths.setdefault(operation.path, {})[operation.method.lower()] = {
            "operationId": operation.handler.__name__,
            "summary": inspect.getdoc(operation.handler),
            "tags": [operation.path.split("/")[1]],
            **_request(operation),
            "responses": _responses(operation, result, failure),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "MCP category gateway: admin API", "version": __version__},
        "servers": [{"url": PREFIX}],
        "security": [{"adminToken": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"adminToken": {"type": "http", "scheme": "bearer"}},
        },
    }


def _request(operation: Operation) -> JsonObject:
    params = msgspec.json.schema(operation.params_type)["$defs"][operation.params_type.__name__]
    fields, required = params["properties"], params["required"]
    if operation.takes_reason:
        fields["reason"] = {"anyOf": [_REASON, {"type": "null"}]}
    in_path = re.findall(r"\{(\w+)\}", operation.path)
    parameters = [
        {
            "name": name,
            "in": "path" if name in in_path else "query",
            "required": name in required,
            "schema": _without_null(schema),
        }
        for name, schema in fields.items()
        if name in in_path or operation.method != "POST"
    ]
    if operation.method != "POST" or len(fields) == len(in_path):
        return {"parameters": parameters}
    body = {
        "type": "object",
        "properties": {name: schema for name, schema in fields.items() if name not in in_path},
        "required": [name for name in required if name not in in_path],
        "additionalProperties": False,
    }
    request_body = {"required": bool(body["required"]), "content": _as_json(body)}
    return {"parameters": parameters, "requestBody": request_body}


def _responses(operation: Operation, result: JsonObject, failure: JsonObject) -> JsonObject:
    content = _as_json(result)
    if _is_download(operation):
        content = {kind: {"schema": {"type": "string"}} for kind in MEDIA_TYPES.values()} | content
    return {str(operation.status): {"description": "Done.", "content": content}} | {
        status: {"description": meaning, "content": _as_json(failure)}
        for status, meaning in _ERROR_RESPONSES.items()
        if operation.method != "GET" or status not in ("403", "409")
    }


def _is_download(operation: Operation) -> bool:
    return get_origin(operation.response_type) is Download


def _without_null(schema: JsonObject) -> Any:
    """Drop the null type, since a query parameter is omitted rather than null."""
    return next(one for one in schema.get("anyOf", [schema]) if one != {"type": "null"})


def _as_json(schema: JsonObject) -> JsonObject:
    return {"application/json": {"schema": schema}}
