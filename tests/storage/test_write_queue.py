"""On SQLite, what every call waits for does not queue behind other writers."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from sqlalchemy import text

from gateway.auth.agents import list_agents
from gateway.limits.store import set_limit
from gateway.storage.lease import Lease
from tests.support import eventually
from tests.support.system import ROOT
from tests.support.workshop import post_call

CONFIG = f"categories.slow.path = {json.dumps(str(ROOT / 'tests/fixtures/slow_writers.py'))}"
WRITE = text("UPDATE gateway_secrets SET value = value WHERE name = 'signing'")
WRITERS = 5


@pytest.fixture(scope="module")
def gateway(gateways):
    return gateways(CONFIG)


@pytest.fixture(scope="module")
def other_worker(gateway):
    return gateway.replica()


class Writers:
    """Calls that are queued for the write lock, and keep it until they are released."""

    def __init__(self, folder):
        self.folder = folder
        self.threads = ThreadPoolExecutor(WRITERS + 1)

    def count(self, state):
        return len(list(self.folder.glob(f"*.{state}")))

    def wait_for_next(self):
        eventually(lambda: self.count("writing") > self.count("released"), interval=0.01)

    def release(self, state="writing"):
        for file in list(self.folder.glob(f"*.{state}")):
            file.with_suffix(".released").touch()

    def call(self, gateway, key, tool, name):
        arguments = {"path": str(self.folder / name)}
        return self.threads.submit(post_call, gateway, "slow", tool, arguments, key=key)


@contextmanager
def queued_writers(gateway, folder):
    key, writers = gateway.agent("slow").key, Writers(folder)
    with writers.threads:
        calls = [writers.call(gateway, key, "hold", str(number)) for number in range(WRITERS)]
        try:
            eventually(lambda: writers.count("queued") == WRITERS, interval=0.01)
            yield writers
        finally:
            writers.release("queued")
    assert [is_ok(call.result()) for call in calls] == [True] * WRITERS


def is_ok(response):
    is_logged = response.status_code == 200 and "x-call-logged" not in response.headers
    return is_logged and response.json()["result"]["structuredContent"]["ok"]


@pytest.mark.parametrize("worker", ["gateway", "other_worker"])
def test_a_call_waits_only_for_the_writer_that_has_the_lock(request, gateway, worker, tmp_path):
    worker, key = request.getfixturevalue(worker), gateway.agent("slow").key
    worker.call("slow", "touch", {"path": str(tmp_path / "ran")}, key=key)  # the log connects
    with queued_writers(gateway, tmp_path) as writers:
        for turn in range(1, WRITERS):
            writers.wait_for_next()
            bystander = writers.call(worker, key, "touch", f"ran-{turn}")
            eventually((tmp_path / f"ran-{turn}").exists, interval=0.01)
            if worker is not gateway:
                time.sleep(0.3)  # another process is told only once the log has been kept waiting
            writers.release()
            assert is_ok(bystander.result())
            assert writers.count("released") == turn
            assert writers.count("writing") <= turn + 1


def test_a_limit_is_reserved_between_two_writers(gateway, tmp_path):
    agent = gateway.agent("slow")
    gateway.with_database(lambda db: set_limit(db, agent.name, "5/day", actor="test"))
    with queued_writers(gateway, tmp_path) as writers:
        writers.wait_for_next()
        bystander = writers.call(gateway, agent.key, "touch", "ran")
        time.sleep(0.3)  # nothing shows that the reservation has joined the queue
        assert not (tmp_path / "ran").exists()
        writers.release()
        eventually((tmp_path / "ran").exists, interval=0.01)
        assert writers.count("writing") <= 2
    assert is_ok(bystander.result())


def test_another_process_gets_a_turn_before_the_queue_is_empty(gateway, other_worker, tmp_path):
    key = gateway.agent("slow").key
    with queued_writers(gateway, tmp_path) as writers:
        writers.wait_for_next()
        other = writers.call(other_worker, key, "hold", "other")
        eventually((tmp_path / "other.queued").exists, interval=0.01)
        writers.release()
        writers.wait_for_next()
        assert {file.stem for file in tmp_path.glob("*.writing")} > {"other"}
        assert writers.count("writing") == 2
    assert is_ok(other.result())


def test_queued_writers_leave_connections_for_the_lease_and_for_readers(gateway):
    agent = gateway.agent()

    async def read_beside_writers(database):
        async def write():
            async with database.engine.begin() as connection:
                await connection.execute(WRITE)

        lease = Lease(database)
        async with database.tool_engine.begin() as holder:
            await holder.execute(WRITE)
            writers = [asyncio.create_task(write()) for _ in range(70)]
            await lease.refresh()
            assert agent.name in [found.agent for found in await list_agents(database)]
            assert not any(writer.done() for writer in writers)
        await asyncio.gather(*writers)
        await lease.close()

    gateway.with_database(read_beside_writers)


def test_a_writer_that_is_cancelled_or_invalidated_gives_up_its_place(gateway):
    async def abandon_writers(database):
        async def write():
            async with database.tool_engine.begin() as connection:
                return (await connection.execute(WRITE)).rowcount

        async with database.engine.connect() as holder:
            await holder.execute(WRITE)
            cancelled, patient = asyncio.create_task(write()), asyncio.create_task(write())
            await asyncio.wait([cancelled], timeout=0.1)
            assert cancelled.cancel()
            await holder.invalidate()
        return await patient

    assert gateway.with_database(abandon_writers) == 1
