"""The call log: a live list, one call, and its replay."""

from operator import itemgetter

from starlette.responses import Response

from gateway.admin.replay import NeedsConfirmation, replay_call
from gateway.audit.rows import OUTCOMES
from gateway.audit.search import CallFilter, get_call, list_calls
from gateway.backends.runs.search import run_of_call
from gateway.clock import parse_duration, utc_now
from gateway.console.pages.page import PAGE_SIZE, Page, get, post
from gateway.errors import OperatorError


async def calls(page: Page) -> Response:
    query = page.query
    names = {name: query.get(name) for name in ("agent", "category", "tool", "outcome")}
    since = utc_now() - parse_duration(query["since"]) if "since" in query else None
    where = CallFilter(**names, parent_id=query.get("parent_id"), since=since)
    found = await list_calls(page.database, where, limit=PAGE_SIZE + 1, before=query.get("before"))
    return await page.show(
        "calls.html",
        outcomes=OUTCOMES,
        categories=list(page.catalog.backends),
        **page.paged(found, "before", itemgetter("id")),
    )


async def call(page: Page) -> Response:
    return await _show(page)


async def replay(page: Page) -> Response:
    confirmed = page.field("confirmed") == "yes"
    try:
        done = await replay_call(
            page.runtime, page.path["id"], actor=page.actor, confirmed=confirmed
        )
    except NeedsConfirmation as need:
        return await _show(page, question=str(need))
    except OperatorError as error:
        return await _show(page, error)
    return await _show(page, replay=done)


async def _show(page: Page, problem: Exception | None = None, **values: object) -> Response:
    found = await get_call(page.database, page.path["id"])
    led_to = await list_calls(page.database, CallFilter(parent_id=found["id"]), limit=PAGE_SIZE)
    run_id = await run_of_call(page.database, found)
    return await page.show(
        "call.html", problem=problem, call=found, led_to=led_to, run_id=run_id, **values
    )


ROUTES = [get("/calls", calls), get("/calls/{id}", call), post("/calls/{id}/replay", replay)]
