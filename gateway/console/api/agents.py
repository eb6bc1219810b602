"""API operations on agents and their keys."""

from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct

from gateway.admin import agents, keys
from gateway.admin.agents import AgentDetails, StoredAgent
from gateway.admin.keys import IssuedKey, StoredKey
from gateway.clock import parse_duration
from gateway.console.api.operation import (
    ApiContext,
    Cursor,
    Duration,
    Page,
    PageParams,
    Params,
    ShortText,
)


class ListAgentsParams(PageParams):
    cursor: Cursor | None = None


class ListKeysParams(ListAgentsParams):
    agent: ShortText | None = None


class AgentParams(Params):
    agent: ShortText


class ProfileParams(AgentParams):
    description: Annotated[str, Meta(description="What it is for.")] | None = None
    owner: Annotated[str, Meta(description="Who answers for it.")] | None = None


class CreateAgentParams(ProfileParams):
    allow: Annotated[tuple[ShortText, ...], Meta(max_length=100, description="Patterns.")] = ()
    roles: Annotated[tuple[ShortText, ...], Meta(max_length=100)] = ()


class CreateKeyParams(AgentParams):
    expires: Duration | None = None


class KeyParams(Params):
    key_id: ShortText


class RotateKeyParams(KeyParams):
    grace: Duration = "1h"
    expires: Duration | None = None


class CreatedAgent(Struct):
    """A new agent and its first key."""

    agent: str
    key_id: str
    key: str
    warnings: list[str]


class SwitchedAgent(Struct):
    """Whether an agent is now enabled."""

    agent: str
    enabled: bool


class DeletedAgent(Struct):
    """An agent that no longer exists."""

    agent: str
    deleted: bool


async def list_agents(context: ApiContext, params: ListAgentsParams) -> Page[StoredAgent]:
    """List the agents by name."""
    found = await agents.list_agents(
        context.database, after=params.cursor, limit=params.fetch_limit
    )
    return params.page(found, lambda one: one.agent)


async def create_agent(context: ApiContext, params: CreateAgentParams) -> CreatedAgent:
    """Create an agent. Its first key is shown only in this response."""
    result = await agents.create_agent(
        context.catalog,
        context.database,
        params.agent,
        params.allow,
        roles=params.roles,
        description=params.description,
        owner=params.owner,
        actor=context.actor,
    )
    issued = result.issued
    return CreatedAgent(issued.agent, issued.key_id, issued.key, result.warnings)


async def show_agent(context: ApiContext, params: AgentParams) -> AgentDetails:
    """Show an agent with its keys and grants."""
    return await agents.show_agent(context.database, params.agent)


async def update_agent(context: ApiContext, params: ProfileParams) -> StoredAgent:
    """Change an agent's description or owner. An empty text clears it."""
    return await agents.update_agent(
        context.database,
        params.agent,
        description=params.description,
        owner=params.owner,
        actor=context.actor,
    )


async def delete_agent(context: ApiContext, params: AgentParams) -> DeletedAgent:
    """Delete an agent for good, with its keys, grants and approvals. Its logged calls stay."""
    await agents.delete_agent(context.catalog, context.database, params.agent, actor=context.actor)
    return DeletedAgent(params.agent, deleted=True)


async def disable_agent(context: ApiContext, params: AgentParams) -> SwitchedAgent:
    """Refuse all of an agent's keys, until it is enabled again."""
    await agents.set_enabled(context.database, params.agent, False, actor=context.actor)
    return SwitchedAgent(params.agent, enabled=False)


async def enable_agent(context: ApiContext, params: AgentParams) -> SwitchedAgent:
    """Enable a disabled agent."""
    await agents.set_enabled(context.database, params.agent, True, actor=context.actor)
    return SwitchedAgent(params.agent, enabled=True)


async def list_keys(context: ApiContext, params: ListKeysParams) -> Page[StoredKey]:
    """List keys by their ids. The keys themselves are not stored."""
    found = await keys.list_keys(
        context.database, params.agent, after=params.cursor, limit=params.fetch_limit
    )
    return params.page(found, lambda one: one.key_id)


async def create_key(context: ApiContext, params: CreateKeyParams) -> IssuedKey:
    """Issue another key for an agent."""
    return await keys.create_key(
        context.database, params.agent, lifetime=_lifetime(params.expires), actor=context.actor
    )


async def rotate_key(context: ApiContext, params: RotateKeyParams) -> IssuedKey:
    """Issue a new key, and expire the old one after a grace period."""
    grace, lifetime = parse_duration(params.grace), _lifetime(params.expires)
    return await keys.rotate_key(
        context.database, params.key_id, grace=grace, lifetime=lifetime, actor=context.actor
    )


async def revoke_key(context: ApiContext, params: KeyParams) -> StoredKey:
    """Revoke a key. Once this responds, no server accepts it."""
    return await keys.revoke_key(context.database, params.key_id, actor=context.actor)


def _lifetime(expires: str | None) -> timedelta | None:
    return None if expires is None else parse_duration(expires)
