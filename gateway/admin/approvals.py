"""List, approve and reject held calls."""

from typing import TYPE_CHECKING

from gateway.approvals.decisions import (
    Approval,
    approve,
    count_pending,
    get_approval,
    list_approvals,
    reject,
)

if TYPE_CHECKING:  # `gateway approval` starts faster without the backends
    from gateway.catalog import Catalog

__all__ = [
    "Approval",
    "approve",
    "count_pending",
    "get_approval",
    "list_approvals",
    "reject",
    "tool_description",
]


async def tool_description(catalog: "Catalog", approval: Approval) -> object:
    """Return the description of the held call's tool, or None if the tool is not known."""
    backend = catalog.backends.get(approval.category)
    tools = await backend.known_tools() if backend else None
    tool = (tools or {}).get(approval.tool)
    return tool.definition.get("description") if tool else None
