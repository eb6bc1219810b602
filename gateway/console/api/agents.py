"""Agents and their keys."""

from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct

from gateway.admin import agents, keys
from gateway.admin.agents import AgentDetails, StoredAgent
from gateway.admin.keys import IssuedKey, StoredKey
from gateway.clock import parse_duration
from gateway.console.api.operation import Context, Cursor, Duration, Given, Page, Paged, Word


class AgentsWanted(Paged):
    cursor: Cursor | None = None


class KeysWanted(AgentsWanted):
    agent: Word | None = None


class OneAgent(Given):
    agent: Word


class NewAgent(OneAgent):
    allow: Annotated[tuple[Word, ...], Meta(max_length=100, description="Patterns.")] = ()


class NewKey(OneAgent):
    expires: Duration | None = None


class OneKey(Given):
    key_id: Word


class Rotation(OneKey):
    grace: Duration = "1h"
    expires: Duration | None = None


class CreatedAgent(Struct):
    agent: str
    key_id: str
    key: str
    warnings: list[str]


class SwitchedAgent(Struct):
    agent: str
    enabled: bool


async def list_agents(context: Context, given: AgentsWanted) -> Page[StoredAgent]:
    """List the agents by name."""
    found = await agents.list_agents(context.database, after=given.cursor, limit=given.with_spare)
    return given.page(found, lambda one: one.agent)


async def create_agent(context: Context, given: NewAgent) -> CreatedAgent:
    """Create an agent. Its first key is shown only in this answer."""
    result = await agents.create_agent(
        context.catalog, context.database, given.agent, given.allow, actor=context.actor
    )
    issued = result.issued
    return CreatedAgent(issued.agent, issued.key_id, issued.key, result.warnings)


async def show_agent(context: Context, given: OneAgent) -> AgentDetails:
    """Show an agent with its keys and grants."""
    return await agents.show_agent(context.database, given.agent)


async def disable_agent(context: Context, given: OneAgent) -> SwitchedAgent:
    """Refuse all of an agent's keys, until it is enabled again."""
    await agents.set_enabled(context.database, given.agent, False, actor=context.actor)
    return SwitchedAgent(given.agent, enabled=False)


async def enable_agent(context: Context, given: OneAgent) -> SwitchedAgent:
    """Admit a disabled agent again."""
    await agents.set_enabled(context.database, given.agent, True, actor=context.actor)
    return SwitchedAgent(given.agent, enabled=True)


async def list_keys(context: Context, given: KeysWanted) -> Page[StoredKey]:
    """List keys by their ids. The keys themselves are not stored."""
    found = await keys.list_keys(
        context.database, given.agent, after=given.cursor, limit=given.with_spare
    )
    return given.page(found, lambda one: one.key_id)


async def create_key(context: Context, given: NewKey) -> IssuedKey:
    """Issue another key for an agent."""
    return await keys.create_key(
        context.database, given.agent, lifetime=_lifetime(given.expires), actor=context.actor
    )


async def rotate_key(context: Context, given: Rotation) -> IssuedKey:
    """Issue a new key, and end the old one after a grace period."""
    grace, lifetime = parse_duration(given.grace), _lifetime(given.expires)
    return await keys.rotate_key(
        context.database, given.key_id, grace=grace, lifetime=lifetime, actor=context.actor
    )


async def revoke_key(context: Context, given: OneKey) -> StoredKey:
    """End a key. Once this answers, no server admits it."""
    return await keys.revoke_key(context.database, given.key_id, actor=context.actor)


def _lifetime(expires: str | None) -> timedelta | None:
    return None if expires is None else parse_duration(expires)
