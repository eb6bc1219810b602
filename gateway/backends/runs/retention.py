"""Delete old runs according to the call log's retention settings."""

from datetime import timedelta

from sqlalchemy import select, update

from gateway.audit.log import CallLog
from gateway.clock import utc_now
from gateway.storage import Database
from gateway.storage.maintenance import delete_gradually, repeat
from gateway.storage.tables import calls, runs

_PRUNING_SECONDS = 60
_KEY_LIFETIME = timedelta(hours=24)  # counted from its run's deadline


async def keep_pruning_runs(database: Database, log: CallLog) -> None:
    await repeat(lambda: _prune(database, log), _PRUNING_SECONDS)


async def _prune(database: Database, log: CallLog) -> None:
    now = utc_now()
    oldest = now - timedelta(days=log.settings.retention_days)
    await delete_gradually(database, runs.c.id, runs.c.time < oldest)
    anonymous = runs.c.caller.is_(None)
    newest_first = select(runs.c.time).where(anonymous).order_by(runs.c.time.desc())
    async with database.engine.begin() as connection:
        cutoff = await connection.scalar(newest_first.offset(log.settings.anonymous_rows).limit(1))
        await connection.execute(
            update(runs)
            .where(runs.c.key_digest.is_not(None), runs.c.deadline < now - _KEY_LIFETIME)
            .values(key_digest=None, request_digest=None, sealed_answer=None)
        )
    if cutoff is not None:
        # Their tool calls are logged as the runnable agent, so the log's anonymous cap misses them.
        surplus = anonymous & (runs.c.time <= cutoff)
        their_calls = calls.c.parent_id.in_(select(runs.c.id).where(surplus))
        await delete_gradually(database, calls.c.seq, their_calls)
        await delete_gradually(database, runs.c.id, surplus)
