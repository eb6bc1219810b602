"""What all commands share: --json, an event loop, the database and one-line errors."""

import asyncio
import getpass
import inspect
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

import click

from gateway.clock import parse_duration
from gateway.config import environment
from gateway.errors import OperatorError
from gateway.logs import CREDENTIAL, configure_logging
from gateway.storage import DATABASE_ERRORS, Database, open_database
from gateway.storage.database import cause_of
from gateway.storage.errors import OUTAGE_ERRORS
from gateway.terminal import printable


class Command(click.Command):
    """A command that takes --json, may be async, and prints expected errors in one line."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(
            click.Option(
                ["--json"],
                is_flag=True,
                expose_value=False,
                callback=_store_json_flag,
                help="Print JSON.",
            )
        )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            configure_logging()
            outcome = super().invoke(ctx)
            return asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome
        except BrokenPipeError:
            # The reader, such as `head`, has closed the pipe.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None
        except OperatorError as error:
            raise _click_error(str(error)) from None
        except UnicodeEncodeError:
            raise _click_error("An argument is not valid UTF-8 text.") from None
        except DATABASE_ERRORS as error:
            failed = "database" if isinstance(error, OUTAGE_ERRORS) else "command"
            subject = getattr(error, "filename", None) or f"The {failed} failed"
            raise _click_error(f"{subject}: {cause_of(error)}.") from None


class Group(click.Group):
    """A group whose subcommands are `Command`s."""

    command_class = Command


class Duration(click.ParamType[timedelta]):
    """An option value such as 90s, 15m, 1h or 30d."""

    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> timedelta:
        try:
            return value if isinstance(value, timedelta) else parse_duration(value)
        except OperatorError as error:
            self.fail(str(error), param, ctx)


def limit_option(default: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    bounds = click.IntRange(1, 1_000_000)
    return click.option(
        "--limit", type=bounds, default=default, show_default=True, help="Maximum number of rows."
    )


@asynccontextmanager
async def connected() -> AsyncIterator[Database]:
    database = await open_database(environment.database_url())
    try:
        yield database
    finally:
        await database.close()


def actor() -> str:
    """Return the name under which this command's changes are recorded."""
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):
        return "cli"


def _store_json_flag(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta["json"] = value or context.meta.get("json", False)


def _click_error(message: str) -> click.ClickException:
    return click.ClickException(printable(CREDENTIAL.sub("[masked]", message)))
