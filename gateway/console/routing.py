"""Routes whose parameters may hold a slash, as the name of a workload's agent does."""

from urllib.parse import unquote

from starlette.routing import Match, Route
from starlette.types import Scope

_SLASH = "\ud800"  # no decoded path holds a lone surrogate


class SegmentRoute(Route):
    """A route that takes `%2F` as part of a path segment, which Starlette's own does not."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        path = scope["path"]
        for segment in (scope.get("raw_path") or b"").decode("latin-1").split("/"):
            if "/" in (decoded := unquote(segment)):
                path = path.replace(f"/{decoded}", "/" + decoded.replace("/", _SLASH), 1)
        match, child = super().matches({**scope, "path": path})
        if params := child.get("path_params"):
            child["path_params"] = {k: str(v).replace(_SLASH, "/") for k, v in params.items()}
        return match, child
