"""The agent account under which a Python agent calls tools.

Its name contains a colon, which an ordinary agent's cannot, so the two never share grants.
It receives its declared grants only when it is created, so an operator's changes persist.
"""

from collections.abc import Sequence

from sqlalchemy import select

from gateway.audit.changes import record_change
from gateway.clock import utc_now
from gateway.core.grant import Grant
from gateway.policy.store import insert_grant
from gateway.protocol.errors import Reason, Refusal
from gateway.storage import Database
from gateway.storage.access_version import access_transaction
from gateway.storage.agents import RUNNABLE_PREFIX
from gateway.storage.portable import upsert
from gateway.storage.tables import agents


class RunnableAccount:
    """The `run:<name>` account of one runnable agent, created at its first run."""

    def __init__(self, agent: str, grants: Sequence[Grant], database: Database) -> None:
        self.name = RUNNABLE_PREFIX + agent
        self._grants = grants
        self._database = database

    async def require_enabled(self) -> None:
        async with self._database.engine.connect() as connection:
            row = (await connection.execute(select(agents).filter_by(name=self.name))).first()
        if row is None:
            await self._create()
        elif row.disabled_at is not None:
            raise Refusal(Reason.TOOL_FORBIDDEN, f"The agent {self.name} is disabled.")

    async def _create(self) -> None:
        async with access_transaction(self._database, wait=False) as connection:
            new = upsert(connection, agents).values(name=self.name, created_at=utc_now())
            if await connection.scalar(new.on_conflict_do_nothing().returning(agents.c.name)):
                await record_change(connection, "gateway", "agent.create", self.name)
                for grant in self._grants:
                    await insert_grant(connection, self.name, grant, "gateway")
