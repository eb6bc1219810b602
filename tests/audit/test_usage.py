"""Statistics against a plain count of the same rows, before, during and after a rollup."""

import asyncio
import math
import random
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from statistics import fmean

import pytest
from msgspec.structs import asdict, replace
from sqlalchemy import delete, func, insert, select

from benchmarks.seed import TOOLS, made_up_calls
from gateway import Usage
from gateway.audit.rows import FAILED, REFUSED, CallIds, Row
from gateway.audit.sinks import sink_for
from gateway.audit.usage.aggregator import declare_names, expire
from gateway.audit.usage.periods import DAY, HOUR, Period
from gateway.audit.usage.rollup import roll_up
from gateway.audit.usage.snapshot import take_snapshot
from gateway.storage import open_database, tables
from tests.support.postgres import fresh_database

IDS = CallIds()


@pytest.fixture
def url(request, dialect, tmp_path):
    if dialect == "sqlite":
        yield f"sqlite:///{tmp_path / 'usage.db'}"
    else:
        with fresh_database(request.getfixturevalue("postgres_url")) as made:
            yield made


@pytest.fixture
async def database(url):
    opened = await open_database(url)
    yield opened
    await opened.close()


@pytest.fixture
def usage(database):
    return Usage(database, 30)


def call(ago=0, **fields):
    who = IDS.mint(), time.time() - ago, "ada", "key"
    return replace(Row(*who, "shop", "tools/call", "buy", "ok", None, 5.0, "http"), **fields)


async def log(database, *rows):
    sink = sink_for(database)
    await sink.commit(lambda: list(rows))
    sink.close()


async def scalar(database, query):
    async with database.engine.connect() as connection:
        return await connection.scalar(query)


async def total(usage, period="30d"):
    return (await usage.top_tools(period)).total.calls


def within(rows, report):
    return [row for row in rows if report.since.timestamp() <= row.time < report.until.timestamp()]


def count_by(rows, key):
    counted = Counter()
    for row in rows:
        counted[key(row)] += row.count
    return counted


def tool_of(row):
    category = None if row.outcome == "unauthenticated" else row.category
    return category, row.tool if (row.category, row.tool) in TOOLS else None


def assert_counts(counts, rows):
    outcomes = count_by(rows, lambda row: row.outcome)
    assert (counts.calls, counts.ok) == (outcomes.total(), outcomes["ok"])
    assert counts.errors == sum(outcomes[name] for name in FAILED)
    assert counts.refusals == sum(outcomes[name] for name in REFUSED)
    times = [row.duration_ms for row in rows if row.outcome not in REFUSED]
    assert counts.mean_ms == (pytest.approx(sum(times) / len(times), abs=0.001) if times else None)


def assert_latency(latency, rows):
    times = sorted(row.duration_ms for row in rows if row.outcome not in REFUSED)
    if not times:
        assert latency is None
        return
    assert (latency.calls, latency.max_ms) == (len(times), times[-1])
    for percent in (50, 95, 99):
        exact = times[math.ceil(len(times) * percent / 100) - 1]
        assert getattr(latency, f"p{percent}_ms") == pytest.approx(exact, rel=0.05)


async def assert_reports(usage, rows, period, until):
    overview = await usage.overview(period, until, limit=200)
    inside = within(rows, overview)
    assert inside
    assert_counts(overview.total, inside)
    assert_latency(overview.latency, inside)
    span = {"minute": 60, "hour": HOUR, "day": DAY}[overview.step]
    for point, latency in zip(overview.points, overview.latencies, strict=True):
        own = [row for row in inside if row.time // span * span == point.start.timestamp()]
        assert_counts(point, own)
        assert_latency(latency, own)
    assert {(use.category, use.tool): use.calls for use in overview.tools} == count_by(
        inside, tool_of
    )
    assert {use.agent: use.calls for use in overview.agents} == count_by(
        inside, lambda row: row.agent
    )

    timeline = await usage.timeline(period, until, agent="agent-00", category="category-0")
    chosen = [row for row in rows if (row.agent, row.category) == ("agent-00", "category-0")]
    assert_counts(timeline.total, within(chosen, timeline))

    latencies = await usage.latencies(period, until, limit=3)
    assert_latency(latencies.overall, within(rows, latencies))
    ran = [row for row in within(rows, latencies) if row.outcome not in REFUSED]
    means = {
        tool: fmean(row.duration_ms for row in ran if row.tool == tool)
        for tool in {row.tool for row in ran}
    }
    assert [tool.tool for tool in latencies.tools] == sorted(means, key=means.get)[:-4:-1]
    for tool in latencies.tools:
        assert_latency(tool, [row for row in ran if row.tool == tool.tool])


async def test_every_figure_matches_the_rows_however_many_are_rolled_up(database, usage):
    rows = [*made_up_calls(900, 31), *made_up_calls(700, 2), *made_up_calls(500, 0.1)]
    random.Random(2).shuffle(rows)
    until = datetime.fromtimestamp(time.time() - 4000.5, UTC)
    periods = [("50m", None), ("24h", None), ("30d", None), ("90m", until), ("9d", until)]
    await declare_names(database, set(TOOLS))
    await log(database, *rows[:1500])
    await assert_reports(usage, rows[:1500], "30d", None)
    await roll_up(database)
    await log(database, *rows[1500:])
    for period in periods:
        await assert_reports(usage, rows, *period)
    await roll_up(database)
    await expire(database, 30)
    assert await scalar(database, select(tables.usage_mark.c.seq)) == len(rows)
    for period in periods:
        await assert_reports(usage, rows, *period)


async def test_a_call_on_a_boundary_is_counted_once(database, usage):
    midnight = time.time() // DAY * DAY - DAY
    offsets = (-DAY - 0.0001, -DAY, -0.0001, 0, 0.0001)
    await log(database, *(call(time=midnight + offset) for offset in offsets))
    for _ in ("before the rollup", "after it"):
        timeline = await usage.timeline("1d", datetime.fromtimestamp(midnight, UTC))
        assert [point.calls for point in timeline.points] == [1, *[0] * 22, 1]
        await roll_up(database)


async def test_concurrent_rollups_count_each_call_once(database, url, usage):
    other = await open_database(url)
    for written in range(1, 6):
        await log(database, *(call(ago=300) for _ in range(20)))
        *_, seen = await asyncio.gather(
            roll_up(database), roll_up(other), roll_up(other), total(usage)
        )
        assert seen == await total(usage) == written * 20
    await other.close()


async def test_a_snapshot_does_not_see_a_concurrent_rollup(database, usage):
    await log(database, call(ago=300))
    period = Period.of("1h", None, timedelta(days=30))
    async with take_snapshot(database.engine, period) as snapshot:
        await roll_up(database)
        assert [row.calls for row in await snapshot.totals(["outcome"], {})] == [1]


@pytest.mark.parametrize("dialect", ["postgresql"])
async def test_a_row_that_commits_after_a_later_one_is_not_skipped(database, usage):
    slow = dict(asdict(call()), time=datetime.now(UTC))
    async with database.engine.begin() as slow_worker:
        await slow_worker.execute(insert(tables.calls), slow)
        await log(database, call())
        await roll_up(database)
        assert await total(usage) == 1
    assert await total(usage) == 2
    await roll_up(database)
    assert await scalar(database, select(tables.usage_mark.c.seq)) == 2
    assert await total(usage) == 2


async def test_made_up_names_add_no_rows_and_are_never_shown(database, usage):
    await declare_names(database, {("shop", ""), ("shop", "buy")})
    then = time.time() - 300
    invented = [
        replace(row, time=then)
        for n in range(50)
        for row in (
            call(outcome="unauthenticated", agent=None, category=f"c{n}", tool=f"t{n}"),
            call(outcome="not_permitted", tool=f"t{n}"),
            call(outcome="tool_unavailable", tool=f"t{n}"),
            call(method="resources/read", tool=f"file:///secret/{n}"),
        )
    ]
    await log(database, *invented, call(outcome="not_permitted", time=then))
    for _ in ("before the rollup", "after it"):
        tools = (await usage.top_tools("1h")).tools
        assert [(use.category, use.tool, use.calls) for use in tools] == [
            ("shop", None, 150),
            (None, None, 50),
            ("shop", "buy", 1),
        ]
        await roll_up(database)
    assert await scalar(database, select(func.count()).select_from(tables.usage)) < 100


async def test_totals_expire_with_the_log_but_outlive_rows_removed_early(database, usage):
    await log(database, call(ago=9 * DAY), call(ago=2 * DAY), call(ago=300))
    await roll_up(database)
    async with database.engine.begin() as connection:
        await connection.execute(delete(tables.calls))
    assert await total(usage) == 3
    assert await total(Usage(database, 5)) == 2
    await expire(database, 5)
    assert await total(usage) == 2
    assert await scalar(database, select(func.min(tables.usage.c.start))) > time.time() - 6 * DAY


async def test_an_instant_call_and_one_from_a_clock_ahead_are_counted(database, usage):
    await log(database, call(duration_ms=0.0), call(ago=-90, duration_ms=0.0))
    await roll_up(database)
    overview = await usage.overview("5m")
    assert sum(point.calls for point in overview.points) == 2
    assert (overview.latency.calls, overview.latency.p99_ms) == (2, 0)
