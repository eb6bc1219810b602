"""Deadlines end a block as asyncio's own timeouts do."""

import asyncio

import pytest

from gateway.deadlines import Deadline


async def wait_under(deadline):
    with deadline:
        await asyncio.Event().wait()


async def test_a_block_that_waits_too_long_times_out_and_its_task_continues():
    deadline = Deadline(0)
    with pytest.raises(TimeoutError):
        await wait_under(deadline)
    assert deadline.expired
    assert asyncio.current_task().cancelling() == 0


async def test_only_the_deadline_that_passed_raises_the_timeout():
    outer, inner = Deadline(0), Deadline(3600)
    with pytest.raises(TimeoutError), outer:
        await wait_under(inner)
    assert (outer.expired, inner.expired) == (True, False)


async def test_a_cancellation_is_not_taken_for_a_timeout():
    deadline = Deadline(3600)
    task = asyncio.create_task(wait_under(deadline))
    await asyncio.sleep(0)
    deadline.interrupt()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_block_that_has_ended_is_left_alone():
    with Deadline(0) as ended:
        pass
    ended.interrupt()
    with pytest.raises(TimeoutError):
        await wait_under(Deadline(0))
    assert not ended.expired


async def test_a_subclass_may_override_on_expiry():
    called = asyncio.Event()

    class Reminder(Deadline):
        on_expiry = called.set

    with Reminder(0) as deadline:
        await called.wait()
    assert not deadline.expired
