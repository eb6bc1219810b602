"""The `gateway who-can` command."""

import click

from gateway.admin.explain import parse_arguments
from gateway.admin.who_can import who_can
from gateway.catalog import open_catalog
from gateway.cli import output
from gateway.cli.command import Command, connected
from gateway.config import load_settings


@click.command("who-can", cls=Command)
@click.argument("target", metavar="CATEGORY/TOOL")
@click.option("--args", metavar="JSON", help="Evaluate rules on these arguments.")
@click.option("--all", "include_refused", is_flag=True, help="Include those that are refused.")
async def command(target: str, args: str | None, include_refused: bool) -> None:
    """List who may call a tool, with the grant behind each answer."""
    async with connected() as database, open_catalog(load_settings(), database) as catalog:
        nesting = catalog.settings.limits.nesting
        arguments = None if args is None else parse_arguments(args, nesting, "--args")
        found = await who_can(catalog, database, target, arguments, include_refused=include_refused)
    if output.wants_json():
        output.print_json(found)
        return
    keyless = [found.keyless] if include_refused or found.keyless.decision != "deny" else []
    rows = [(one.agent or "(no key)", one.decision, one.reason) for one in keyless + found.agents]
    # Aligned here, since rich is too slow for a table of 100,000 rows.
    width = max([len("AGENT"), *(len(agent) for agent, _, _ in rows)])
    lines = [
        f"{agent:<{width}}  {decision:<8}  {reason}"
        for agent, decision, reason in [("AGENT", "DECISION", "REASON"), *rows]
    ]
    output.print_lines(*(lines if rows else [f"Nobody may call {target}."]))
    for note in found.notes:
        output.note(note)
