"""What a page's handler is given, and the two ways it answers: a page, or a notice elsewhere."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from gateway.admin.approvals import count_pending
from gateway.catalog import Catalog
from gateway.console.forms import Form, read_form
from gateway.console.rendering import render
from gateway.logs import CREDENTIAL
from gateway.runtime import Runtime

T = TypeVar("T")

PAGE_SIZE = 50

_NOTICE_COOKIE = "gateway_notice"
_MAX_WARNINGS = 3  # with their length, what fits in a cookie
_MAX_NOTICE_LENGTH = 240


class Page:
    def __init__(self, request: Request, form: Form) -> None:
        self.request = request
        self.form = form
        self.path: dict[str, str] = request.path_params
        self.query = {k: v.strip() for k, v in request.query_params.items() if v.strip()}
        self.runtime: Runtime = request.state.runtime
        self.settings = self.runtime.settings
        self.database = self.runtime.database
        self.catalog: Catalog = self.runtime.catalog
        self.actor: str = request.state.admin.actor

    def field(self, name: str, default: str = "") -> str:
        return self.form.get(name, "").strip() or default

    async def show(
        self, template: str, /, *, problem: Exception | None = None, **values: object
    ) -> Response:
        """With a `problem`, the form that was sent is shown again as it was typed."""
        cookie = self.request.cookies.get(_NOTICE_COOKIE)
        is_refresh = "x-live" in self.request.headers
        notices = cookie and not is_refresh and self.runtime.signer.verify("notice", cookie)
        response = render(
            self.request,
            template,
            400 if problem else 200,
            problem=problem and CREDENTIAL.sub("[masked]", str(problem)),
            notices=notices[0] if notices else [],
            waiting=await count_pending(self.database),
            form=self.form,
            query=self.query,
            **values,
        )
        if notices:
            response.delete_cookie(_NOTICE_COOKIE, path="/admin")
        return response

    def done(self, address: str, notice: str, warnings: Sequence[str] = ()) -> Response:
        notices = [text[:_MAX_NOTICE_LENGTH] for text in (notice, *warnings[:_MAX_WARNINGS])]
        signed = self.runtime.signer.sign("notice", notices)
        response = RedirectResponse(address, 303)
        response.set_cookie(_NOTICE_COOKIE, signed, max_age=30, path="/admin", httponly=True)
        return response

    def paged(self, rows: list[T], cursor: str, position: Callable[[T], object]) -> dict[str, Any]:
        """For the `pager` macro, from rows that were read with a limit of PAGE_SIZE + 1."""
        shown = rows[:PAGE_SIZE]
        kept = {name: value for name, value in self.query.items() if name != cursor}
        more = len(rows) > PAGE_SIZE and f"?{urlencode(kept | {cursor: position(shown[-1])})}"
        first = cursor in self.query and f"?{urlencode(kept)}"
        return {"rows": shown, "next_page": more, "first_page": first}


Handler = Callable[[Page], Awaitable[Response]]


def get(path: str, handler: Handler) -> Route:
    async def endpoint(request: Request) -> Response:
        return await handler(Page(request, Form()))

    return Route(f"/admin{path}", endpoint, methods=["GET"])


def post(path: str, handler: Handler) -> Route:
    async def endpoint(request: Request) -> Response:
        return await handler(Page(request, await read_form(request)))

    return Route(f"/admin{path}", endpoint, methods=["POST"])
