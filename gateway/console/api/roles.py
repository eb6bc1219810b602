"""API operations on roles. Their grants and limits are changed as an agent's are."""

from gateway.admin import roles
from gateway.admin.roles import Assignment, Membership, RoleDetails, RoleSummary
from gateway.console.api.operation import ApiContext, Cursor, Page, PageParams, Params, ShortText


class ListRolesParams(PageParams):
    cursor: Cursor | None = None


class RoleParams(Params):
    role: ShortText


class MemberParams(RoleParams):
    agent: ShortText


async def list_roles(context: ApiContext, params: ListRolesParams) -> Page[RoleSummary]:
    """List the roles by name."""
    found = await roles.list_roles(context.database, after=params.cursor, limit=params.fetch_limit)
    return params.page(found, lambda one: one.role)


async def create_role(context: ApiContext, params: RoleParams) -> RoleDetails:
    """Create a role. To give it grants and limits, name it as the agent `role:NAME`."""
    return await roles.create_role(context.database, params.role, actor=context.actor)


async def show_role(context: ApiContext, params: RoleParams) -> RoleDetails:
    """Show a role with its members, grants and limits."""
    return await roles.show_role(context.database, params.role)


async def delete_role(context: ApiContext, params: RoleParams) -> RoleDetails:
    """Delete a role, take it from its members, and return what it had."""
    return await roles.delete_role(context.database, params.role, actor=context.actor)


async def assign_role(context: ApiContext, params: MemberParams) -> Assignment:
    """Give a role to an agent."""
    return await roles.assign_role(context.database, params.role, params.agent, actor=context.actor)


async def unassign_role(context: ApiContext, params: MemberParams) -> Membership:
    """Take a role from an agent."""
    return await roles.unassign_role(
        context.database, params.role, params.agent, actor=context.actor
    )
