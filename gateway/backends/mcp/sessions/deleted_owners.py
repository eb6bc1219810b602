"""Noticing that the agent behind an upstream session has been deleted, on any replica."""

import asyncio
from collections.abc import Callable

from gateway import background
from gateway.core.principal import Owner
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.agents import generations
from gateway.storage.lease import Lease

_PAUSE_SECONDS = 1


async def end_deleted_owners(
    database: Database,
    lease: Lease,
    agents: Callable[[], set[Owner]],
    end: Callable[[Owner], None],
) -> None:
    """Call `end` for each of the agents that gets deleted. Return once there are no agents."""
    checked_version = lease.version
    while agents():
        await background.first(lease.until_changed(checked_version), asyncio.sleep(_PAUSE_SECONDS))
        version, owners = lease.version, agents()
        if version == checked_version:
            continue
        try:
            async with database.engine.connect() as connection:
                current = await generations(connection, {str(owner.agent) for owner in owners})
        except DATABASE_ERRORS:
            await asyncio.sleep(_PAUSE_SECONDS)
            continue
        checked_version = version
        for owner in owners:
            if owner.generation < current.get(str(owner.agent), 0):
                end(owner)
