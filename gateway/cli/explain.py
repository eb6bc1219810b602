"""gateway explain"""

import click

from gateway.admin import explain as explaining
from gateway.catalog import open_catalog
from gateway.cli import output
from gateway.cli.command import Command, connected
from gateway.config import load_settings

_VERDICTS = {
    "allow": "Allowed",
    "approval": "Needs approval",
    "deny": "Refused",
    "depends": "Depends on --args",
}


@click.command(cls=Command)
@click.argument("agent")
@click.argument("target", metavar="CATEGORY/TOOL")
@click.option("--args", metavar="JSON", help="The arguments; for run/NAME, the payload.")
async def explain(agent: str, target: str, args: str | None) -> None:
    """Say whether a call would be allowed, and why.

    Nothing runs. For a caller with no key, give - as the AGENT.
    """
    caller = None if agent == "-" else agent
    async with connected() as database, open_catalog(load_settings(), database) as catalog:
        nesting = catalog.settings.limits.nesting
        arguments = None if args is None else explaining.read_arguments(args, nesting, "--args")
        found = await explaining.explain(catalog, database, caller, target, arguments)
    outcome = f" ({found.outcome})" if found.outcome else ""
    lines = [f"{_VERDICTS[found.decision]}{outcome}: {found.reason}"]
    if found.args is not None:
        lines.append(f"  args   {output.cell(found.args)}")
    lines += [f"  grant  {grant.grant}{_result(grant)}" for grant in found.grants]
    lines += [f"  limit  {limit}" for limit in found.limits]
    output.show(found, *lines, *(f"  note   {note}" for note in found.notes))


def _result(grant: explaining.MatchingGrant) -> str:
    if grant.problem:
        return f"  -> cannot be evaluated: {grant.problem}"
    return "" if grant.holds is None else f"  -> {str(grant.holds).lower()}"
