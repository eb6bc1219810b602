"""Serve one operation: read and validate its parameters, and write its response."""

from collections.abc import AsyncIterator

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from gateway import jsontext
from gateway.audit.changes import change_reason
from gateway.console.api.operation import MEDIA_TYPES, ApiContext, Download, Operation, Params
from gateway.errors import Conflict, Forbidden, NotFound, OperatorError, did_you_mean
from gateway.jsontext import JsonObject

_MAX_BODY_BYTES = 256 * 1024
_MAX_NESTING = 8
_CHUNK_CHARACTERS = 64 * 1024


class Endpoint:
    """The Starlette endpoint of one operation."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation

    async def handle(self, request: Request) -> Response:
        admin = request.state.admin
        context = ApiContext(request.state.runtime, admin.actor, admin.may_read)
        try:
            params, reason = await self._read_params(request)
            with change_reason(context.actor, reason):
                result = await self._operation.handler(context, params)
            if isinstance(result, Download):
                chunks = _in_chunks(result.texts)
                # The first chunk is read now, so that an early error still gets its own status.
                return _DownloadResponse(result, await anext(chunks), chunks, request)
        except (NotFound, Conflict, Forbidden):
            raise
        except OperatorError as error:
            raise HTTPException(422, str(error)) from None
        status = self._operation.status
        return Response(jsontext.encode(result), status, media_type="application/json")

    async def _read_params(self, request: Request) -> tuple[Params, str | None]:
        """Reject any unknown or misplaced field, since ignoring `dry_run` or `effect` is unsafe."""
        params_type, is_post = self._operation.params_type, request.method == "POST"
        body = await request.body() if request.method in ("POST", "DELETE") else b""
        if request.query_params if is_post else body:
            place = "a JSON body" if is_post else "the query string"
            raise OperatorError(f"A {request.method} takes its fields only in {place}.")
        if len(body) > _MAX_BODY_BYTES and not self._operation.takes_file:
            raise HTTPException(413, f"The body is larger than {_MAX_BODY_BYTES} bytes.")
        fields = _fields_in_body(body) if is_post else _fields_in_query(request)
        known = [name for name in params_type.__struct_fields__ if name not in request.path_params]
        known += ["reason"] * self._operation.takes_reason
        for name in fields:
            if name not in known:
                hint = did_you_mean(name, known) or f" It takes: {', '.join(known) or 'none'}."
                raise OperatorError(f"There is no field {name[:80]!r} here.{hint}")
        fields |= request.path_params
        for name, value in fields.items():
            if isinstance(value, str) and "\0" in value:
                raise OperatorError(f"{name}: it must not hold a NUL character.")
        reason = fields.pop("reason", None) if self._operation.takes_reason else None
        if not isinstance(reason, str | None):
            raise OperatorError("reason: it must be a string.")
        try:
            return msgspec.convert(fields, params_type, strict=is_post), reason
        except msgspec.ValidationError as error:
            problem, _, location = str(error).rpartition(" - at `$.")
            message = f"{location.rstrip('`')}: {problem[:200]}" if problem else location
            raise OperatorError(f"{message}.") from None


def _fields_in_body(body: bytes) -> JsonObject:
    try:
        fields = jsontext.decode(body or b"{}", _MAX_NESTING)
    except jsontext.NotJson as error:
        raise OperatorError(f"The body cannot be read as JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise OperatorError("The body must be a JSON object.")
    return fields


def _fields_in_query(request: Request) -> JsonObject:
    fields: JsonObject = {}
    for name, value in request.query_params.multi_items():
        if name in fields:
            raise OperatorError(f"{name[:80]!r} is given twice.")
        fields[name] = value
    return fields


async def _in_chunks(texts: AsyncIterator[str]) -> AsyncIterator[str]:
    chunk = ""
    async for text in texts:
        chunk += text
        if len(chunk) >= _CHUNK_CHARACTERS:
            yield chunk
            chunk = ""
    yield chunk


class _DownloadResponse(StreamingResponse):
    """Stops between chunks when the client disconnects, where Starlette would cancel a query."""

    def __init__(
        self, download: Download[object], first: str, rest: AsyncIterator[str], request: Request
    ) -> None:
        async def chunks() -> AsyncIterator[str]:
            yield first
            async for chunk in rest:
                if request.method == "HEAD" or await request.is_disconnected():
                    return
                yield chunk

        headers = {
            "content-disposition": f'attachment; filename="{download.name}.{download.format}"'
        }
        super().__init__(chunks(), headers=headers, media_type=MEDIA_TYPES[download.format])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.stream_response(send)
