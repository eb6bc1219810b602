"""Serving one operation: reading and checking its fields, and writing its answer."""

from collections.abc import AsyncIterator

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from gateway import jsontext
from gateway.console.api.operation import Context, Download, Given, Operation
from gateway.errors import Conflict, NotFound, OperatorError, did_you_mean
from gateway.jsontext import JsonObject

_MAX_BODY_BYTES = 256 * 1024
_NESTING = 8
_CHUNK_CHARACTERS = 64 * 1024


class Endpoint:
    def __init__(self, operation: Operation) -> None:
        self._operation = operation

    async def handle(self, request: Request) -> Response:
        context = Context(request.state.runtime, request.state.admin.actor)
        try:
            answer = await self._operation.handler(context, await self._read(request))
        except (NotFound, Conflict):
            raise
        except OperatorError as error:
            raise HTTPException(422, str(error)) from None
        if isinstance(answer, Download):
            chunks = _in_chunks(answer.texts)
            # Read before the status is sent, so that an early failure still has its own.
            return _Streamed(answer, await anext(chunks), chunks, request)
        status = self._operation.status
        return Response(jsontext.encode(answer), status, media_type="application/json")

    async def _read(self, request: Request) -> Given:
        """Nothing is ignored: a misplaced `dry_run` or `effect` must not go unnoticed."""
        kind, is_post = self._operation.takes, request.method == "POST"
        body = await request.body() if request.method in ("POST", "DELETE") else b""
        if request.query_params if is_post else body:
            place = "a JSON body" if is_post else "the query string"
            raise OperatorError(f"A {request.method} takes its fields only in {place}.")
        fields = _fields_in_body(body) if is_post else _fields_in_query(request)
        known = [name for name in kind.__struct_fields__ if name not in request.path_params]
        for name in fields:
            if name not in known:
                hint = did_you_mean(name, known) or f" It takes: {', '.join(known) or 'none'}."
                raise OperatorError(f"There is no field {name[:80]!r} here.{hint}")
        fields |= request.path_params
        for name, value in fields.items():
            if isinstance(value, str) and "\0" in value:
                raise OperatorError(f"{name}: it must not hold a NUL character.")
        try:
            return msgspec.convert(fields, kind, strict=is_post)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).rpartition(" - at `$.")
            message = f"{place.rstrip('`')}: {problem[:200]}" if problem else place
            raise OperatorError(f"{message}.") from None


def _fields_in_body(body: bytes) -> JsonObject:
    if len(body) > _MAX_BODY_BYTES:
        raise HTTPException(413, f"The body is larger than {_MAX_BODY_BYTES} bytes.")
    try:
        fields = jsontext.decode(body or b"{}", _NESTING)
    except jsontext.NotJson as problem:
        raise OperatorError(f"The body cannot be read as JSON: {problem}.") from None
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


class _Streamed(StreamingResponse):
    """It stops between two chunks when the reader leaves, where Starlette would cancel a query."""

    def __init__(
        self, download: Download, first: str, rest: AsyncIterator[str], request: Request
    ) -> None:
        async def chunks() -> AsyncIterator[str]:
            yield first
            async for chunk in rest:
                if request.method == "HEAD" or await request.is_disconnected():
                    return
                yield chunk

        headers = {"content-disposition": f'attachment; filename="{download.file_name}"'}
        super().__init__(chunks(), headers=headers, media_type=download.media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.stream_response(send)
