"""The `gateway policy` commands."""

import os
import stat
import sys
import traceback
from collections import Counter
from datetime import datetime
from pathlib import Path

import click

from gateway.admin import policy_file
from gateway.admin.policy_file import PolicyDiff, PolicyFileError, PolicyResult, Source
from gateway.catalog import open_catalog
from gateway.cli import output
from gateway.cli.command import Command, Group, Time, actor, connected
from gateway.clock import parse_since
from gateway.config import load_settings
from gateway.config.editing import replace_file
from gateway.config.load import read_text
from gateway.config.text import decode_text
from gateway.errors import OperatorError
from gateway.logs import CREDENTIAL
from gateway.terminal import visible

_DIFFERS, _FAILED = 1, 2  # the exit codes of diff(1)
_DIFFERENCE_COLUMNS = ["category", "tool", "before", "after", "calls", "last_id"]
_STDIN = Path("-")
_FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)

_prune_option = click.option(
    "--prune", is_flag=True, help="Delete the roles and disable the agents that FILE leaves out."
)


class _DiffCommand(Command):
    """A command whose --exit-code keeps the code 1 for differences, so every failure gives 2."""

    def invoke(self, ctx: click.Context) -> None:
        if not ctx.params["exit_code"]:
            super().invoke(ctx)
            return
        try:
            super().invoke(ctx)
        except click.ClickException as error:
            error.show()
        except Exception:  # noqa: BLE001 - Python itself would exit with 1
            traceback.print_exc()
        else:
            ctx.exit(ctx.meta["exit_code"])
        ctx.exit(_FAILED)


@click.group(cls=Group)
def policy() -> None:
    """Keep roles, agents, grants and limits in a file."""


@policy.command()
@click.argument("file", type=_FILE, default="-")
async def export(file: Path) -> None:
    """Print the policy, or write it to FILE, keeping that file's tests and comments."""
    replacing = _read_if_present(file)
    async with connected() as database:
        try:
            exported = await policy_file.export_policy(database, replacing)
        except PolicyFileError as error:
            raise _failure(
                error.lines, f"{file} was kept. Mend it, or name another file."
            ) from None
    if file != _STDIN:
        _write(file, exported.text)
        output.warn(exported.warnings)
        output.show({"file": str(file), "warnings": exported.warnings}, f"Wrote {file}")
    elif output.wants_json():
        output.print_json(exported)
    else:
        click.echo(exported.text.encode(), nl=False)


@policy.command(cls=_DiffCommand)
@click.argument("file", type=_FILE)
@_prune_option
@click.option(
    "--since",
    type=Time(parse_since),
    default=policy_file.DEFAULT_SINCE,
    show_default=True,
    help="Judge the calls logged since this duration ago, date or time.",
)
@click.option("--exit-code", is_flag=True, help="Exit with 1 if FILE differs, and 2 on any error.")
async def diff(file: Path, prune: bool, since: datetime, exit_code: bool) -> None:
    """Show what applying FILE would do, and run its tests. Nothing is changed."""
    source = _read(file)
    async with connected() as database, open_catalog(load_settings(), database) as catalog:
        try:
            found = await policy_file.diff_policy(
                catalog, database, source, prune=prune, since=since
            )
        except PolicyFileError as error:
            raise _failure(error.lines, "The file cannot be applied.") from None
    # Set before printing, which ends early if the reader closes the pipe.
    code = _FAILED if found.failures else _DIFFERS if found.changes else 0
    click.get_current_context().meta["exit_code"] = code
    try:
        _show(found, "Would change" if found.changes else "No changes.")
        if found.changes and not output.wants_json():
            _show_logged_calls(found)
    finally:
        if found.failures:
            raise _failure(found.failures, "The file cannot be applied.")


@policy.command()
@click.argument("file", type=_FILE)
@_prune_option
async def apply(file: Path, prune: bool) -> None:
    """Make the roles and agents that FILE names exactly as written, if its tests pass."""
    source = _read(file)
    async with connected() as database, open_catalog(load_settings(), database) as catalog:
        try:
            result = await policy_file.apply_policy(
                catalog, database, source, prune=prune, actor=actor()
            )
        except PolicyFileError as error:
            raise _failure(error.lines, "Nothing was changed.") from None
    _show(result, "Changed" if result.changes else "No changes.")


def _read(file: Path) -> Source:
    if file != _STDIN:
        return Source(read_text(file), str(file))
    try:
        return Source(decode_text(sys.stdin.buffer.read())[0])
    except UnicodeError:
        raise OperatorError("The input is not UTF-8 text.") from None


def _read_if_present(file: Path) -> Source | None:
    return _read(file) if file != _STDIN and file.is_file() else None


def _write(file: Path, text: str) -> None:
    try:
        if file.is_file():
            real = Path(os.path.realpath(file))  # keep a symbolic link intact
            mode = stat.S_IMODE(real.stat().st_mode)
            replace_file(real, text.encode())
            real.chmod(mode)
        else:
            file.write_bytes(text.encode())
    except OSError as error:
        raise OperatorError(f"{file}: cannot be written: {error.strerror}.") from None


def _failure(lines: list[str], conclusion: str) -> OperatorError:
    """Print a line for each mistake, and return the error that ends the command."""
    for line in lines:
        output.note(CREDENTIAL.sub("[masked]", line))
    return OperatorError(conclusion)


def _show(result: PolicyResult, summary: str) -> None:
    output.warn(result.warnings)
    lines = []
    for change in result.changes:
        lines += [change.heading, *(f"    {visible(line)}" for line in change.lines)]
    if result.changes:
        counts = Counter(f"{change.action}d" for change in result.changes)
        summary += f" roles and agents: {_listed(counts)}."
    lines.append(summary)
    if result.tests:
        verdicts = Counter("passed" if test.passed else "failed" for test in result.tests)
        tools = Counter(test.definition for test in result.tests)
        lines.append(f"Tests: {_listed(verdicts)}.")
        if count := tools["last seen"]:
            lines.append(f"  {count} used an upstream's tool as it was last seen.")
        if count := tools["never seen"]:
            lines.append(f"  {count} took a tool as given, as its upstream has never been seen.")
    output.show(result, *lines)


def _show_logged_calls(found: PolicyDiff) -> None:
    reports = found.logged_calls
    rows = [
        {"agent": report.agent, **{name: getattr(one, name) for name in _DIFFERENCE_COLUMNS}}
        for report in reports
        for one in report.differences
    ]
    changed = sum(one.calls for report in reports for one in report.differences)
    output.print_lines(
        f"Logged calls: of {sum(report.judged for report in reports)} that the changes concern, "
        f"{changed} would have been decided otherwise."
    )
    if unjudged := sum((Counter(report.unjudged) for report in reports), Counter[str]()):
        output.print_lines(
            f"  {unjudged.total()} more could not be judged, as their arguments are incomplete: "
            f"{_listed(unjudged)}."
        )
    if rows:
        output.print_table(rows, ["agent", *_DIFFERENCE_COLUMNS], empty="")


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())
