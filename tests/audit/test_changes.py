"""The record of changes: its actors, its reasons and its export."""

import csv
import getpass
import inspect
import io

import click

from gateway.cli.main import main
from tests.support.admin_api import Api


def test_a_reason_is_recorded_from_every_interface(each_workshop):
    gateway, api = each_workshop, Api(each_workshop)
    name = f"why-{api.actor[-8:]}"
    key = gateway.cli("agent", "create", name, "--allow", "vault", "--reason", "=SEC-1")["key"]
    api.create_key(agent=name, reason=f" lost {key}\n")
    api.create_key(agent=name)
    form = {"change_reason": "for the demo"}
    gateway.http.post(f"/admin/agents/{name}/create-key", data=form, headers=api.headers)
    assert "1000 characters" in api.refusal("create_key", agent=name, reason="x" * 1001)[1]

    exported = gateway.cli("changes", "export", "--agent", name)
    assert [(change["actor"], change["reason"]) for change in exported] == [
        *[(f"cli:{getpass.getuser()}", "=SEC-1")] * 3,
        *((api.actor, reason) for reason in ("lost [masked]", None, "for the demo")),
    ]
    assert api.export_changes(agent=name, format="json") == exported
    assert api.list_changes(agent=name, until=exported[3]["time"])["items"] == exported[2::-1]
    table = api.send("export_changes", {"agent": name, "format": "csv"}).text
    assert next(csv.DictReader(io.StringIO(table)))["reason"] == "'=SEC-1"


def test_a_command_that_names_an_actor_takes_a_reason_and_a_reading_one_does_not():
    context = click.Context(main)
    top = [main.get_command(context, name) for name in main.list_commands(context)]
    commands = [one for group in top for one in getattr(group, "commands", {"": group}).values()]
    with_reason = [one for one in commands if any(p.name == "reason" for p in one.params)]
    naming = [one for one in commands if "actor()" in inspect.getsource(one.callback)]
    assert {one.name for one in naming if one not in with_reason} == {"diff", "replay"}
    assert not {one.name for one in with_reason} & {"list", "show", "export"}
