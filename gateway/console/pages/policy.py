"""The policy page: the policy as a file, which can be downloaded, previewed and applied."""

from starlette.responses import Response

from gateway.admin import policy_file
from gateway.admin.policy_file import PolicyFileError, Source
from gateway.clock import parse_since
from gateway.console.pages.page import Page, get, post
from gateway.errors import OperatorError
from gateway.logs import CREDENTIAL

_PERIODS = {"1h": "1 hour", "1d": "1 day", "7d": "7 days", "30d": "30 days"}


async def _show(page: Page) -> Response:
    return await _render(page, (await policy_file.export_policy(page.database)).text)


async def _download(page: Page) -> Response:
    exported = await policy_file.export_policy(page.database)
    headers = {"content-disposition": 'attachment; filename="policy.toml"'}
    return Response(exported.text, headers=headers, media_type="application/toml")


async def _diff(page: Page) -> Response:
    source, prune = _posted(page)
    since = parse_since(page.field("since", policy_file.DEFAULT_SINCE))
    try:
        diff = await policy_file.diff_policy(
            page.catalog, page.database, source, prune=prune, since=since
        )
    except PolicyFileError as error:
        return await _refuse(page, source, error, "The file cannot be applied.")
    return await _render(page, source.text, diff=diff)


async def _apply(page: Page) -> Response:
    source, prune = _posted(page)
    try:
        result = await policy_file.apply_policy(
            page.catalog, page.database, source, prune=prune, actor=page.actor
        )
    except PolicyFileError as error:
        return await _refuse(page, source, error, "Nothing was changed.")
    notice = f"Applied. Roles and agents changed: {len(result.changes):,}."
    return page.redirect("/policy", notice, result.warnings)


def _posted(page: Page) -> tuple[Source, bool]:
    # A browser sends every line ending as CRLF.
    return Source(page.form.get("text", "").replace("\r\n", "\n")), bool(page.field("prune"))


async def _refuse(page: Page, source: Source, error: PolicyFileError, message: str) -> Response:
    mistakes = [CREDENTIAL.sub("[masked]", line) for line in error.lines]
    return await _render(page, source.text, OperatorError(message), mistakes=mistakes)


async def _render(
    page: Page, text: str, error: Exception | None = None, **values: object
) -> Response:
    since = page.field("since", policy_file.DEFAULT_SINCE)
    return await page.render(
        "policy.html", error=error, text=text, periods=_PERIODS, since=since, **values
    )


ROUTES = [
    get("/policy", _show),
    get("/policy/export", _download),
    post("/policy/diff", _diff),
    post("/policy/apply", _apply),
]
