"""Where a browser finds the console. Every link, redirect and cookie path starts there."""

from starlette.requests import Request

from gateway.web.addresses import path_prefix


def console_path(request: Request) -> str:
    """Return the path of the overview, which templates have as `console`."""
    return f"{path_prefix(request)}/admin"
