"""Approvals as a worker handles them: asking for one, looking at it, and using it once."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.approvals.decisions import Status, status_at
from gateway.config.models import Approvals
from gateway.protocol.errors import Reason, Refusal
from gateway.storage import Database
from gateway.storage.locks import database_time, lock_agent
from gateway.storage.maintenance import delete_gradually
from gateway.storage.tables import approvals

_RETRY_SECONDS = 30  # a guess: there is room again when a person decides
_NAMES = ("id", "status", "expires_at", "decided_by", "reason")


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """A call that needs approval, as the columns of its row."""

    agent: str
    category: str
    tool: str
    arguments: str
    digest: str
    asked_by_call: str


@dataclass(frozen=True, slots=True)
class ApprovalState:
    id: str
    status: Status
    expires_at: datetime
    decided_by: str | None = None
    reason: str | None = None


class ApprovalStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def ask(
        self, request: ApprovalRequest, settings: Approvals
    ) -> tuple[ApprovalState, bool]:
        """The approval that identical calls share, and whether it was made just now."""
        async with self._database.engine.connect() as connection:
            if approval := await self._standing(connection, request):
                return approval, False
        async with lock_agent(self._database, request.agent) as (connection, now):
            if approval := await self._standing(connection, request):
                return approval, False
            await _require_room(connection, request.agent, now, settings.max_pending)
            expires_at = now + timedelta(seconds=settings.lifetime_seconds)
            approval = ApprovalState(f"apr_{secrets.token_hex(8)}", "pending", expires_at)
            row = {name: getattr(request, name) for name in ApprovalRequest.__dataclass_fields__}
            await connection.execute(
                insert(approvals).values(
                    id=approval.id,
                    status=approval.status,
                    created_at=now,
                    expires_at=expires_at,
                    **row,
                )
            )
            return approval, True

    async def look_at(self, ids: Collection[str]) -> list[ApprovalState]:
        async with self._database.engine.connect() as connection:
            return await self._read(connection, approvals.c.id.in_(ids))

    async def use(
        self, agent: str, approval: ApprovalState, call_id: str
    ) -> tuple[ApprovalState, bool]:
        """The ticket as it is now, and whether this call is the one that may run."""
        async with lock_agent(self._database, agent) as (connection, _):
            [approval] = await self._read(connection, approvals.c.id == approval.id)
            if approval.status != "approved":
                return approval, False
            used = update(approvals).filter_by(id=approval.id)
            await connection.execute(used.values(status="used", used_by_call=call_id))
            return approval, True

    async def put_back(self, agent: str, approval: ApprovalState, call_id: str) -> None:
        """Undo `use`, for a call that was stopped before it reached its tool."""
        ours = update(approvals).filter_by(id=approval.id, used_by_call=call_id)
        async with lock_agent(self._database, agent) as (connection, _):
            await connection.execute(ours.values(status="approved", used_by_call=None))

    async def forget_expired(self, retention: timedelta) -> None:
        """Erase the arguments of what nobody decided, and in time the rows themselves."""
        async with self._database.engine.connect() as connection:
            now = (await connection.execute(select(database_time(self._database)))).scalar_one()
            lapsed = approvals.c.status == "pending", approvals.c.expires_at <= now
            ended = update(approvals).where(*lapsed).values(status="expired", arguments=None)
            await connection.execute(ended)
            await connection.commit()
        is_old = approvals.c.expires_at < now - retention
        await delete_gradually(self._database, approvals.c.seq, is_old)

    async def _standing(
        self, connection: AsyncConnection, request: ApprovalRequest
    ) -> ApprovalState | None:
        found = await self._read(
            connection,
            approvals.c.digest == request.digest,
            approvals.c.status.in_(("pending", "approved", "rejected")),
            approvals.c.expires_at > database_time(self._database),
        )
        # There are two only if one was put back after the next had been asked for.
        order = ("rejected", "approved", "pending", "expired")
        return min(found, key=lambda approval: order.index(approval.status), default=None)

    async def _read(
        self, connection: AsyncConnection, *where: ColumnElement[bool]
    ) -> list[ApprovalState]:
        query = select(*approvals.c[_NAMES], database_time(self._database).label("now"))
        return [
            ApprovalState(
                row.id, status_at(row, row.now), row.expires_at, row.decided_by, row.reason
            )
            for row in await connection.execute(query.where(*where))
        ]


async def _require_room(connection: AsyncConnection, agent: str, now: datetime, most: int) -> None:
    pending = select(func.count()).where(
        approvals.c.agent == agent, approvals.c.status == "pending", approvals.c.expires_at > now
    )
    if (await connection.execute(pending)).scalar_one() >= most:
        message = (
            f"This call needs approval, and the agent has {most} waiting already "
            "(approvals.max_pending). Try again when a person has decided them."
        )
        data = {"retry_after": _RETRY_SECONDS}
        raise Refusal(Reason.RATE_LIMITED, message, data=data, retry_after=_RETRY_SECONDS)
