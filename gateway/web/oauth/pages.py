"""Rendering the pages that people see. They load nothing, so a proxy may hide /admin."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from gateway.auth.oauth.errors import OAuthError
from gateway.web.oauth.endpoint import OAuthRequest

_STYLE = (files("gateway.web.oauth") / "templates" / "page.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
# There is no form-action, which Chrome would apply to every redirect after the form, the client's
# own included. There is no opener policy either, since web clients open this page as a pop-up.
_HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "referrer-policy": "same-origin",  # with no-referrer, the form would send Origin: null
    "x-frame-options": "DENY",
}
_TEMPLATES = Environment(
    loader=PackageLoader("gateway.web.oauth"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def render(request: OAuthRequest, template: str, status: int, /, **values: object) -> Response:
    name = request.runtime.settings.name
    html = _TEMPLATES.get_template(template).render(gateway_name=name, style=_STYLE, **values)
    return HTMLResponse(html, status, _HEADERS)


def error_page(
    request: OAuthRequest, error: OAuthError, back: tuple[str, str] | None = None
) -> Response:
    """`back` is the URL and the label of a link to the client."""
    return render(request, "error.html", error.status, error=error, back=back)
