"""Commands that other packages add by the entry point group `gateway.commands`."""

import pytest

PLUGIN = """
import click
from sqlalchemy import text
from gateway.commands import Command, show, transactions

@click.command(cls=Command)
async def total():
    async with transactions() as begin, begin() as db:
        show(await db.scalar(text("SELECT count(*) FROM gateway_agents")))
"""
ENTRY_POINTS = """
[gateway.commands]
total = extra:total
broken = absent:command
migrate = extra:total
"""


@pytest.fixture(scope="module")
def gateway(gateways, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "extra.py").write_text(PLUGIN)
    (site / "extra-1.dist-info").mkdir()
    (site / "extra-1.dist-info" / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (site / "extra-1.dist-info" / "entry_points.txt").write_text(ENTRY_POINTS)
    return gateways(env={"PYTHONPATH": site}, start=False)


def test_a_package_adds_a_command_but_replaces_none(gateway):
    assert gateway.cli("total") == 0
    assert "schema" in gateway.cli("migrate")


def test_a_broken_plugin_does_not_affect_other_commands(gateway):
    assert "total" in gateway.run("--help").stdout
    done = gateway.run("broken", "--json", "word")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: absent:command could not be loaded: ModuleNotFoundError")
