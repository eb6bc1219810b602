"""gateway upstream ..."""

import logging

import click

from gateway.admin.upstreams import look_afresh, survey
from gateway.backends.mcp.pins.review import Difference, accept_differences, show_differences
from gateway.catalog import open_catalog
from gateway.cli import output
from gateway.cli.command import Group, actor, connected
from gateway.config import Settings, load_settings
from gateway.errors import NotFound, did_you_mean

_COLUMNS = ["name", "transport", "state", "revision", "tools_count", "last_error_at", "last_error"]


@click.group(cls=Group)
def upstream() -> None:
    """Check on the MCP servers behind the gateway."""


@upstream.command("list")
async def list_() -> None:
    """Connect to each upstream, and show its state, revision, tools and last error."""
    logging.getLogger("gateway.upstreams").setLevel(logging.ERROR)  # the table says it
    settings = load_settings()
    async with connected() as database, open_catalog(settings, database) as catalog:
        found = await survey(settings, catalog.categories, database)
    empty = f"No upstreams. Add one to {settings.file}, or run: gateway import FILE"
    output.show_table(found, _COLUMNS, empty=empty)


@upstream.command()
@click.argument("name")
@click.argument("tool", required=False)
async def diff(name: str, tool: str | None) -> None:
    """Show how an upstream's tools differ from those that were accepted."""
    logging.getLogger("gateway.upstreams").setLevel(logging.ERROR)  # the warning says it
    settings = _settings_with(name)
    async with connected() as database:
        async with open_catalog(settings, database) as catalog:
            trouble = await look_afresh(catalog.categories.get(name))
        review = await show_differences(database, name, tool, actor=actor())
    warnings = [f"{name} {trouble}, so this is how it was last seen."] if trouble else []
    if review.left_out:
        warnings.append(f"{name} offers {review.left_out} more tools than can be stored or shown.")
    output.warn(warnings)
    on_change = settings.upstreams[name].on_change
    lines = [line for one in review.differences for line in (_heading(one), *one.lines(), "")]
    state = "held" if on_change == "hold" else "in use already"
    ending = f"These changes are {state}. To accept them: gateway upstream accept {name}"
    output.show(
        {
            "upstream": name,
            "on_change": on_change,
            "changes": review.differences,
            "warnings": warnings,
        },
        *([*lines, ending] if lines else ["No changes."]),
    )


@upstream.command()
@click.argument("name")
@click.argument("tool", required=False)
async def accept(name: str, tool: str | None) -> None:
    """Accept the changes that `upstream diff` showed you, or all if it was not run."""
    _settings_with(name)
    async with connected() as database:
        done = await accept_differences(database, name, tool, actor=actor())
    output.warn(
        f"{one} has a change that you were not shown, and it was left." for one in done.unseen
    )
    accepted = [{"tool": one.tool, "change": one.change} for one in done.accepted]
    lines = [f"Accepted {one.tool} ({one.change})." for one in done.accepted]
    output.show(
        {"upstream": name, "accepted": accepted, "unseen": done.unseen},
        *(lines or ["No changes to accept."]),
    )


def _settings_with(name: str) -> Settings:
    settings = load_settings()
    if name not in settings.upstreams:
        hint = did_you_mean(name, settings.upstreams)
        raise NotFound(f"There is no upstream named {name!r} in {settings.file}.{hint}")
    return settings


def _heading(difference: Difference) -> str:
    callers = f" (offered to {', '.join(difference.offered_to)})" if difference.offered_to else ""
    return f"{difference.tool}: {difference.change}{callers}"
