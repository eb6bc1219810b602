"""One agent: its keys, grants and limits, and the review of what it has used."""

from collections.abc import Sequence
from urllib.parse import quote

from starlette.responses import Response
from starlette.routing import Route

from gateway.admin import grants, keys, limits
from gateway.admin.agents import set_enabled, show_agent
from gateway.admin.review import review_agent
from gateway.admin.snippets import key_snippets
from gateway.audit.search import CallFilter, list_calls
from gateway.clock import parse_duration, utc_now
from gateway.console.pages.page import Handler, Page, get, post
from gateway.core.grant import PERIOD_SECONDS, Grant
from gateway.errors import OperatorError
from gateway.web.callers import public_url

_RECENT_CALLS = 8


async def agent(page: Page, problem: Exception | None = None) -> Response:
    name = page.path["name"]
    return await page.show(
        "agent.html",
        problem=problem,
        agent=await show_agent(page.database, name),
        limits=await limits.list_limits(page.database, name),
        calls=await list_calls(page.database, CallFilter(agent=name), limit=_RECENT_CALLS),
        categories=list(page.catalog.backends),
        periods=PERIOD_SECONDS,
    )


async def review(page: Page) -> Response:
    name, period = page.path["name"], page.query.get("period", "30d")
    since = utc_now() - parse_duration(period)
    found = await review_agent(page.catalog, page.database, name, since=since)
    held = {str(one.as_grant()): one for one in await grants.list_grants(page.database, name)}
    return await page.show("review.html", review=found, held=held, period=period)


async def show_key(
    page: Page, issued: keys.IssuedKey, held: Sequence[Grant], warnings: Sequence[str] = ()
) -> Response:
    """The answer to the POST itself, so that the key is in no address and no cookie."""
    snippets = key_snippets(page.catalog, held, issued.key, public_url(page.request))
    return await page.show("key.html", issued=issued, warnings=warnings, snippets=snippets)


async def _switch(page: Page) -> Response:
    name, enabled = page.path["name"], page.field("enabled") == "yes"
    await set_enabled(page.database, name, enabled, actor=page.actor)
    return _done(page, f"{name} is {'enabled' if enabled else 'disabled'}.")


async def _create_key(page: Page) -> Response:
    lifetime = parse_duration(page.field("expires")) if page.field("expires") else None
    held, name = await _current_grants(page), page.path["name"]
    issued = await keys.create_key(page.database, name, lifetime=lifetime, actor=page.actor)
    return await show_key(page, issued, held)


async def _rotate_key(page: Page) -> Response:
    grace, held = page.field("grace", "1h"), await _current_grants(page)
    issued = await keys.rotate_key(
        page.database, await _posted_key_id(page), grace=parse_duration(grace), actor=page.actor
    )
    return await show_key(page, issued, held, [f"The old key stops working within {grace}."])


async def _revoke_key(page: Page) -> Response:
    revoked = await keys.revoke_key(page.database, await _posted_key_id(page), actor=page.actor)
    return _done(page, f"{revoked.key_id} is revoked.")


async def _add_grant(page: Page) -> Response:
    new = grants.parse_grant(
        page.field("pattern"), page.field("effect"), page.field("when") or None
    )
    result = await grants.add_grant(
        page.catalog, page.database, page.path["name"], new, actor=page.actor
    )
    notice = f"{'Added' if result.added else 'It already had'} the grant: {new}"
    return _done(page, notice, result.warnings)


async def _remove_grant(page: Page) -> Response:
    # The form sends the grant's id, since a browser rewrites the line endings of a posted rule.
    removed = await grants.remove_grant_by_id(
        page.database, page.path["name"], page.field("grant_id"), actor=page.actor
    )
    return _done(page, f"Removed the grant: {removed}")


async def _set_limit(page: Page) -> Response:
    rate, pattern = f"{page.field('calls')}/{page.field('period')}", page.field("on", "*")
    result = await limits.set_limit(
        page.catalog, page.database, page.path["name"], rate, pattern, actor=page.actor
    )
    return _done(page, f"Set the limit: {result.limit}", result.warnings)


async def _remove_limit(page: Page) -> Response:
    which = page.field("limit_on"), page.field("limit_period")
    removed = await limits.remove_limits(page.database, page.path["name"], *which, actor=page.actor)
    return _done(page, f"Removed the limit: {removed[0]}")


async def _current_grants(page: Page) -> list[Grant]:
    return await grants.current_grants(page.database, page.path["name"])


async def _posted_key_id(page: Page) -> str:
    key_id = page.field("key_id")
    await keys.require_key(page.database, page.path["name"], key_id)
    return key_id


def _done(page: Page, notice: str, warnings: Sequence[str] = ()) -> Response:
    tab = "/review" if page.field("from") == "review" else ""
    return page.done(f"/admin/agents/{quote(page.path['name'])}{tab}", notice, warnings)


def _change(path: str, handler: Handler) -> Route:
    async def attempt(page: Page) -> Response:
        try:
            return await handler(page)
        except OperatorError as error:
            return await agent(page, error)

    return post(f"/agents/{{name}}/{path}", attempt)


ROUTES = [
    get("/agents/{name}", agent),
    get("/agents/{name}/review", review),
    _change("switch", _switch),
    _change("create-key", _create_key),
    _change("rotate-key", _rotate_key),
    _change("revoke-key", _revoke_key),
    _change("add-grant", _add_grant),
    _change("remove-grant", _remove_grant),
    _change("set-limit", _set_limit),
    _change("remove-limit", _remove_limit),
]
