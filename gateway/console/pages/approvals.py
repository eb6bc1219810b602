"""The pages of held calls. A call is decided only on its own page, which shows all arguments."""

from operator import attrgetter

from starlette.responses import Response

from gateway.admin import approvals
from gateway.admin.upstreams import changed_tools
from gateway.console.pages.page import PAGE_SIZE, Page, get, post
from gateway.errors import OperatorError


async def approval_list(page: Page) -> Response:
    pending_only = "all" not in page.query
    found = await approvals.list_approvals(
        page.database,
        pending_only=pending_only,
        before=page.query.get("before"),
        limit=PAGE_SIZE + 1,
    )
    shows_tools = pending_only and page.request.state.admin.may_read
    return await page.render(
        "approvals.html",
        pending_only=pending_only,
        changed=await changed_tools(page.settings, page.database) if shows_tools else {},
        **page.paginate(found, "before", attrgetter("id")),
    )


async def approval(page: Page, error: Exception | None = None) -> Response:
    found = await approvals.get_approval(page.database, page.path["id"])
    description = await approvals.tool_description(page.catalog, found)
    needs_another = (
        found.is_own_call(page.actor) and not page.settings.approvals.allow_self_approval
    )
    return await page.render(
        "approval.html",
        error=error,
        one=found,
        description=description,
        needs_another=needs_another,
    )


async def approve(page: Page) -> Response:
    allowed = page.settings.approvals.allow_self_approval
    try:
        decided = await approvals.approve(
            page.database, page.path["id"], actor=page.actor, allow_self_approval=allowed
        )
    except OperatorError as error:
        return await approval(page, error)
    notice = (
        f"Approved. {decided.agent} may make this call of {decided.category}/{decided.tool} once."
    )
    return page.redirect("/approvals", notice)


async def reject(page: Page) -> Response:
    reason = page.field("reason")
    try:
        decided = await approvals.reject(page.database, page.path["id"], reason, actor=page.actor)
    except OperatorError as error:
        return await approval(page, error)
    notice = f"Rejected {decided.agent}'s call of {decided.category}/{decided.tool}."
    return page.redirect("/approvals", notice)


ROUTES = [
    get("/approvals", approval_list),
    get("/approvals/{id}", approval),
    post("/approvals/{id}/approve", approve),
    post("/approvals/{id}/reject", reject),
]
