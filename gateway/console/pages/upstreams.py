"""Upstreams: their health, and the changes to their tools that await acceptance."""

from starlette.responses import Response

from gateway.backends.mcp.health import UpstreamStatus, stored_statuses
from gateway.backends.mcp.pins.review import accept_differences, read_differences
from gateway.console.pages.page import Page, get, post
from gateway.errors import Conflict, NotFound


async def statuses(page: Page) -> dict[str, UpstreamStatus]:
    stored = await stored_statuses(page.database)
    return {name: stored.get(name) or UpstreamStatus(name) for name in _enabled(page)}


async def changed_tools(page: Page) -> dict[str, list[str]]:
    """The names of those with a change, for each upstream that has any."""
    reviews = {name: await read_differences(page.database, name) for name in _enabled(page)}
    return {
        name: sorted({one.tool for one in review.differences})
        for name, review in reviews.items()
        if review.differences
    }


async def changes(page: Page, problem: Exception | None = None) -> Response:
    name = _named(page)
    review = await read_differences(page.database, name)
    after = page.query.get("after", "")
    ordered = sorted(review.differences, key=lambda one: one.tool + one.digest)
    rest = [one for one in ordered if one.tool + one.digest > after]
    return await page.show(
        "tool_changes.html",
        problem=problem,
        name=name,
        left_out=review.left_out,
        is_held=page.runtime.settings.upstreams[name].on_change == "hold",
        **page.paged(rest, "after", lambda one: one.tool + one.digest),
    )


async def accept(page: Page) -> Response:
    """By digest, so that nothing is accepted but what the page showed."""
    name, digests = _named(page), page.form.getlist("digest")
    try:
        done = await accept_differences(page.database, name, actor=page.actor, digests=digests)
    except Conflict:
        return await changes(page, Conflict("Nothing was accepted: the tool has changed again."))
    tools = ", ".join(one.tool for one in done.accepted) or "nothing"
    return page.done(f"/admin/upstreams/{name}", f"Accepted {tools}.")


async def check(page: Page) -> Response:
    from gateway.admin.upstreams import look_afresh

    name = _named(page)
    trouble = await look_afresh(page.catalog.categories.get(name))
    warnings = [f"{name} {trouble}"] if trouble else []
    return page.done(f"/admin/catalogue/{name}", f"Asked {name} for its tools.", warnings)


def _enabled(page: Page) -> list[str]:
    return [name for name, section in page.runtime.settings.upstreams.items() if section.enabled]


def _named(page: Page) -> str:
    if (name := page.path["name"]) not in _enabled(page):
        raise NotFound(f"There is no upstream named {name[:80]!r}.")
    return name


ROUTES = [
    get("/upstreams/{name}", changes),
    post("/upstreams/{name}/accept", accept),
    post("/upstreams/{name}/check", check),
]
