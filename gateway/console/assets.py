"""The stylesheet, the script and the icon. Their URLs carry a hash of their contents."""

import hashlib
from functools import cache
from importlib.resources import files

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

_MEDIA_TYPES = {
    "console.css": "text/css",
    "console.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


async def serve(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in _MEDIA_TYPES:
        raise HTTPException(404)
    headers = {"cache-control": "public, max-age=86400"}
    return Response(_read(name), headers=headers, media_type=_MEDIA_TYPES[name])


@cache
def asset_path(name: str) -> str:
    """Return the path of an asset within the console."""
    return f"/static/{name}?v={hashlib.sha256(_read(name)).hexdigest()[:10]}"


@cache
def _read(name: str) -> bytes:
    return (files("gateway.console") / "static" / name).read_bytes()
