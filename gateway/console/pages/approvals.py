"""Held calls. One is decided only on its own page, below all of its arguments."""

from operator import attrgetter

from starlette.responses import Response

from gateway.admin import approvals
from gateway.admin.upstreams import changed_tools
from gateway.console.pages.page import PAGE_SIZE, Page, get, post
from gateway.errors import OperatorError


async def listing(page: Page) -> Response:
    pending_only = "all" not in page.query
    found = await approvals.list_approvals(
        page.database,
        pending_only=pending_only,
        before=page.query.get("before"),
        limit=PAGE_SIZE + 1,
    )
    return await page.show(
        "approvals.html",
        pending_only=pending_only,
        changed=await changed_tools(page.settings, page.database) if pending_only else {},
        **page.paged(found, "before", attrgetter("id")),
    )


async def approval(page: Page, problem: Exception | None = None) -> Response:
    found = await approvals.get_approval(page.database, page.path["id"])
    description = await approvals.tool_description(page.catalog, found)
    return await page.show("approval.html", problem=problem, one=found, description=description)


async def approve(page: Page) -> Response:
    try:
        done = await approvals.approve(page.database, page.path["id"], actor=page.actor)
    except OperatorError as error:
        return await approval(page, error)
    notice = f"Approved. {done.agent} may make this call of {done.category}/{done.tool} once."
    return page.done("/admin/approvals", notice)


async def reject(page: Page) -> Response:
    reason = page.field("reason")
    try:
        done = await approvals.reject(page.database, page.path["id"], reason, actor=page.actor)
    except OperatorError as error:
        return await approval(page, error)
    notice = f"Rejected {done.agent}'s call of {done.category}/{done.tool}."
    return page.done("/admin/approvals", notice)


ROUTES = [
    get("/approvals", listing),
    get("/approvals/{id}", approval),
    post("/approvals/{id}/approve", approve),
    post("/approvals/{id}/reject", reject),
]
