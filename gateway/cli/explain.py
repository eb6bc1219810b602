"""The `gateway explain` command."""

import click

from gateway.admin.explain import MatchingGrant, explain_call, parse_arguments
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

    Nothing runs. For a caller with no key, give - as the AGENT. For a sub-key, give its id.
    """
    caller = None if agent == "-" else agent
    async with connected() as database, open_catalog(load_settings(), database) as catalog:
        nesting = catalog.settings.limits.nesting
        arguments = None if args is None else parse_arguments(args, nesting, "--args")
        explanation = await explain_call(catalog, database, caller, target, arguments)
    outcome = f" ({explanation.outcome})" if explanation.outcome else ""
    lines = [f"{_VERDICTS[explanation.decision]}{outcome}: {explanation.reason}"]
    if explanation.args is not None:
        lines.append(f"  args   {output.cell(explanation.args)}")
    lines += [f"  grant  {_with_role(grant)}{_rule_result(grant)}" for grant in explanation.grants]
    lines += [f"  scope  {scope}" for scope in explanation.scopes]
    lines += [f"  limit  {limit}" for limit in explanation.limits]
    output.show(explanation, *lines, *(f"  note   {note}" for note in explanation.notes))


def _with_role(grant: MatchingGrant) -> str:
    return f"{grant.grant}  (role {grant.role})" if grant.role else grant.grant


def _rule_result(grant: MatchingGrant) -> str:
    if grant.problem:
        return f"  -> cannot be evaluated: {grant.problem}"
    return "" if grant.holds is None else f"  -> {str(grant.holds).lower()}"
