"""Summarize how much of each category an agent's grants allow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gateway.catalog import Catalog
from gateway.core.backend import Backend
from gateway.core.grant import Grant, Grants
from gateway.core.tool import Tool
from gateway.policy.decision import decide


@dataclass(frozen=True, slots=True)
class CategoryAccess:
    """One agent's access to the tools of one category."""

    public: bool
    has_grants: bool  # whether any of the agent's grants applies to the category
    tools: int  # 0 if none has been seen
    allowed: int  # including those that need approval or depend on a rule
    needs_approval: bool
    has_rules: bool


async def access_matrix(
    catalog: Catalog, grants_by_agent: Mapping[str, Sequence[Grant]]
) -> dict[str, list[CategoryAccess]]:
    """Return a row for each agent, with its columns in the order of `catalog.backends`."""
    columns = [(one, await one.known_tools() or {}) for one in catalog.backends.values()]
    return {
        agent: [_access(grants, backend, tools) for backend, tools in columns]
        for agent, grants in grants_by_agent.items()
    }


def _access(grants: Sequence[Grant], backend: Backend, tools: Mapping[str, Tool]) -> CategoryAccess:
    applicable = Grants(grant for grant in grants if grant.pattern.matches_category(backend.name))
    if not applicable:  # most cells of a large matrix, so no decision is computed
        public = sum(not tool.private for tool in tools.values()) if backend.public else 0
        return CategoryAccess(backend.public, False, len(tools), public, False, False)
    decisions = (
        decide(applicable, backend.name, name, backend.public and not tool.private)
        for name, tool in tools.items()
    )
    allowed = [decision for decision in decisions if not decision.denied]
    return CategoryAccess(
        public=backend.public,
        has_grants=True,
        tools=len(tools),
        allowed=len(allowed),
        needs_approval=any(decision.effect == "approval" for decision in allowed),
        has_rules=any(decision.provisional for decision in allowed),
    )
