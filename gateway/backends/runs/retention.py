"""Letting old runs go, by the call log's rules."""

from datetime import timedelta

from sqlalchemy import select, update

from gateway.audit.log import CallLog
from gateway.clock import utc_now
from gateway.storage import Database
from gateway.storage.maintenance import delete_gradually, repeat
from gateway.storage.tables import calls, runs

_PRUNING_SECONDS = 60
_KEY_LIFETIME = timedelta(hours=24)  # counted from the latest that its run could have ended


async def keep_pruning_runs(database: Database, log: CallLog) -> None:
    await repeat(lambda: _prune(database, log), _PRUNING_SECONDS)


async def _prune(database: Database, log: CallLog) -> None:
    now = utc_now()
    oldest = now - timedelta(days=log.settings.retention_days)
    await delete_gradually(database, runs.c.id, runs.c.time < oldest)
    anonymous = runs.c.caller.is_(None)
    newest_first = select(runs.c.time).where(anonymous).order_by(runs.c.time.desc())
    async with database.engine.begin() as connection:
        over = await connection.scalar(newest_first.offset(log.settings.anonymous_rows).limit(1))
        await connection.execute(
            update(runs)
            .where(runs.c.key_digest.is_not(None), runs.c.deadline < now - _KEY_LIFETIME)
            .values(key_digest=None, request_digest=None, sealed_answer=None)
        )
    if over is not None:
        # Their tool calls bear the runnable agent's name, so the log's own cap does not see them.
        surplus = anonymous & (runs.c.time <= over)
        made = calls.c.parent_id.in_(select(runs.c.id).where(surplus))
        await delete_gradually(database, calls.c.seq, made)
        await delete_gradually(database, runs.c.id, surplus)
