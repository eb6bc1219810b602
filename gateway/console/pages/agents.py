"""All agents: their list, their matrix against the categories, and making a new one."""

from collections.abc import Mapping, Sequence
from operator import attrgetter

from starlette.responses import Response

from gateway.admin.grant_warnings import grant_warnings
from gateway.auth.agents import StoredAgent, create_agent, list_agents
from gateway.console.pages.agent import show_key
from gateway.console.pages.page import PAGE_SIZE, Page, get, post
from gateway.core.backend import Backend
from gateway.core.grant import Grant
from gateway.core.patterns import parse_pattern
from gateway.core.tool import Tool
from gateway.errors import OperatorError
from gateway.policy.decision import decide
from gateway.policy.store import grants_by_agent


async def agents(page: Page) -> Response:
    found, grants = await _page_of_agents(page)
    paged = page.paged(found, "after", attrgetter("agent"))
    return await page.show("agents.html", grants=grants, **paged)


async def matrix(page: Page) -> Response:
    found, grants = await _page_of_agents(page)
    backends = page.catalog.backends
    tools = {name: await backend.known_tools() for name, backend in backends.items()}
    cells = {
        agent: [_reach(held, backend, tools[name]) for name, backend in backends.items()]
        for agent, held in grants.items()
    }
    paged = page.paged(found, "after", attrgetter("agent"))
    return await page.show("matrix.html", categories=list(backends), cells=cells, **paged)


async def new_agent(page: Page) -> Response:
    return await page.show("new_agent.html", backends=page.catalog.categories)


async def create(page: Page) -> Response:
    patterns = [*page.form.getlist("category"), *page.field("patterns").split()]
    try:
        grants = [Grant(parse_pattern(pattern)) for pattern in patterns]
        warnings = [text for g in grants for text in await grant_warnings(page.catalog, g, grants)]
        issued = await create_agent(page.database, page.field("name"), patterns, actor=page.actor)
    except OperatorError as error:
        return await page.show("new_agent.html", problem=error, backends=page.catalog.categories)
    return await show_key(page, issued, grants, warnings)


async def _page_of_agents(page: Page) -> tuple[list[StoredAgent], dict[str, list[Grant]]]:
    after, containing = page.query.get("after"), page.query.get("name", "")
    found = await list_agents(
        page.database, after=after, containing=containing, limit=PAGE_SIZE + 1
    )
    return found, await grants_by_agent(page.database, [one.agent for one in found])


def _reach(
    held: Sequence[Grant], backend: Backend, tools: Mapping[str, Tool] | None
) -> tuple[str, str]:
    """How much of a category the grants open: a tone, and a few words."""
    grants = [grant for grant in held if grant.pattern.reaches(backend.name)]
    if not grants:
        return ("plain", "Public") if backend.public else ("", "")
    if not tools:
        return "plain", "Tools not seen"
    decisions = [
        decide(grants, backend.name, name, backend.public and not tool.private)
        for name, tool in tools.items()
    ]
    open_ = [decision for decision in decisions if not decision.denied]
    if not open_:
        return "bad", "None"
    amount = "All" if len(open_) == len(tools) else f"{len(open_)} of {len(tools)}"
    if any(decision.effect == "approval" for decision in open_):
        return "info", f"{amount} · approval"
    if any(decision.provisional for decision in open_):
        return "warn", f"{amount} · rules"
    return "good", amount


ROUTES = [
    get("/agents", agents),
    get("/matrix", matrix),
    get("/new-agent", new_agent),
    post("/new-agent", create),
]
