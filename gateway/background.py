"""Helpers for background tasks: no failure goes unreported, and every wait can time out."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

logger = logging.getLogger("gateway")
_running: set[asyncio.Task[Any]] = set()  # the event loop keeps only weak references to tasks


def spawn(work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
    """Start a task that nobody awaits, and log its failure."""
    task = share(work, name)
    task.add_done_callback(_log_failure)
    return task


def share(work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
    """Start a task for callers to `join`. Its failure is raised to them and is not logged."""
    task = asyncio.create_task(work, name=name)
    _running.add(task)
    task.add_done_callback(_discard)
    return task


async def join(task: "asyncio.Future[T]", timeout: float | None) -> T:
    """Wait for a task without cancelling it: cancelling a query on a frozen server can hang."""
    if not task.done():
        await asyncio.wait([task], timeout=timeout)
    if not task.done() or task.cancelled():
        raise TimeoutError
    return task.result()


async def run_shielded(work: Coroutine[Any, Any, T], name: str, timeout: float | None) -> T:
    """Wait for work that keeps running if the wait times out or is cancelled."""
    return await join(share(work, name), timeout)


async def first(*coroutines: Coroutine[Any, Any, T]) -> T:
    """Return the result of the first coroutine to finish, and cancel the others."""
    tasks = [share(work, "race") for work in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        await stop(*tasks)


async def stop(*tasks: asyncio.Task[Any] | None, timeout: float = 5) -> None:
    """Cancel the tasks, and wait up to `timeout` for them to clean up."""
    current = asyncio.current_task()
    pending = [task for task in tasks if task is not None and task is not current and task.cancel()]
    if pending:
        await asyncio.wait(pending, timeout=timeout)


def _discard(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    if not task.cancelled():
        task.exception()  # or asyncio would log it as never retrieved


def _log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.error("Background task %r failed", task.get_name(), exc_info=error)
