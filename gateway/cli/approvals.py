"""gateway approval ..."""

from dataclasses import asdict

import click

from gateway.admin import approvals
from gateway.admin.approvals import Approval
from gateway.cli import output
from gateway.cli.command import Group, actor, connected, limit_option

_COLUMNS = ["id", "agent", "category", "tool"]
_WIDEST_ARGUMENTS = 120


@click.group(cls=Group)
def approval() -> None:
    """Decide the calls that wait under a grant with --approval."""


@approval.command("list")
@click.option("--agent", help="Only this agent's.")
@click.option("--all", "everything", is_flag=True, help="The decided and the expired too.")
@limit_option(100)
async def list_(agent: str | None, everything: bool, limit: int) -> None:
    """List the pending approvals, newest first."""
    async with connected() as database:
        found = await approvals.list_approvals(
            database, agent=agent, pending_only=not everything, limit=limit
        )
    if output.wants_json():
        output.print_json(found)
    elif everything:
        columns = [*_COLUMNS, "created_at", "status", "decided_by"]
        output.print_table(found, columns, empty="No approvals.")
    else:
        rows = [asdict(one) | {"arguments": _in_brief(one)} for one in found]
        output.print_table(rows, [*_COLUMNS, "expires_at", "arguments"], empty="None is pending.")


@approval.command()
@click.argument("approval_id", metavar="ID")
async def show(approval_id: str) -> None:
    """Show an approval, with all of its arguments."""
    async with connected() as database:
        found = await approvals.get_approval(database, approval_id)
    whole = asdict(found) | {"arguments_masked": False, "arguments_cut": False}
    output.show(found, *output.record_lines(whole, ("arguments",)))


@approval.command()
@click.argument("approval_id", metavar="ID")
async def approve(approval_id: str) -> None:
    """Let the call run, once."""
    async with connected() as database:
        done = await approvals.approve(database, approval_id, actor=actor())
    until = output.cell(done.expires_at)
    output.show(done, f"{done.agent} may make this call of {_tool(done)} once, until {until}.")


@approval.command()
@click.argument("approval_id", metavar="ID")
@click.option("--reason", help="What to tell the agent.")
async def reject(approval_id: str, reason: str | None) -> None:
    """Refuse the call, or withdraw an approval that has not been used."""
    async with connected() as database:
        done = await approvals.reject(database, approval_id, reason, actor=actor())
    output.show(done, f"Rejected {done.agent}'s call of {_tool(done)}.")


def _tool(one: Approval) -> str:
    return f"{one.category}/{one.tool}"


def _in_brief(one: Approval) -> str:
    """All or nothing: with only their start in view, the agent would choose what is seen."""
    text = output.cell(one.arguments)
    if len(text) <= _WIDEST_ARGUMENTS:
        return text
    return f"({len(text)} characters: gateway approval show {one.id})"
