"""Liveness and readiness probes."""

from starlette.requests import Request
from starlette.responses import JSONResponse

from gateway.protocol.errors import Refusal
from gateway.runtime import Runtime


async def health(request: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})


async def ready(request: Request) -> JSONResponse:
    problem = await _why_not_ready(request.state.runtime)
    if problem is None:
        return JSONResponse({"status": "ok"})
    return JSONResponse({"status": "unavailable", "reason": problem}, 503, {"Retry-After": "1"})


async def _why_not_ready(runtime: Runtime) -> str | None:
    if runtime.stopping.is_set():
        return "The gateway is shutting down."
    if runtime.log.writer.is_disk_full:
        return "The call log cannot be written: the database's disk is full."
    if runtime.log.writer.stalled:
        return "The call log cannot be written."
    if runtime.database.is_unresponsive:
        return "The database does not answer."
    try:
        await runtime.lease.refresh()
    except Refusal as refusal:
        return refusal.message
    return None
