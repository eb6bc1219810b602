"""The GET /metrics route."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from gateway.monitoring.metrics import MetricsUnavailable


async def metrics(request: Request) -> Response:
    from gateway.monitoring import exposition  # imported late: most gateways have no scraper

    try:
        snapshots = await request.state.runtime.metrics.collect()
    except MetricsUnavailable as error:
        raise HTTPException(503, str(error)) from None
    text = await asyncio.to_thread(exposition.expose, snapshots)
    return Response(text, media_type=exposition.CONTENT_TYPE)
