"""The `gateway stdio` command."""

import asyncio
import os
import signal
from contextlib import suppress

import click

from gateway import background
from gateway.cli.command import Command
from gateway.cli.output import warn
from gateway.config import load_settings
from gateway.config.client_options import ClientOptions
from gateway.core.context import RequestContext
from gateway.errors import OperatorError
from gateway.protocol.errors import Reason, Refusal
from gateway.runtime import Runtime, open_runtime
from gateway.stdio.process_setup import claim_standard_streams, remove_working_directory_from_path
from gateway.stdio.server import StdioServer
from gateway.stdio.streams import LineWriter, read_lines


@click.command(cls=Command)
@click.argument("category")
@click.option(
    "--refusals",
    type=click.Choice(["error", "result"]),
    help="Answer a refused tool call with an error, or with a result that the model reads.",
)
@click.option("--wait", type=float, metavar="SECONDS", help="The longest wait for an approval.")
def stdio(category: str, refusals: str | None, wait: float | None) -> None:
    """Serve CATEGORY on stdin and stdout, as the agent whose key is in GATEWAY_AGENT_KEY."""
    try:
        options = ClientOptions().updated({"refusals": refusals, "wait": wait})
    except ValueError as error:
        raise click.UsageError(f"Invalid value for --{error}.") from None
    # Before the event loop opens descriptors of its own, and before any category is imported.
    incoming, outgoing = claim_standard_streams()
    remove_working_directory_from_path()
    key = os.environ.pop("GATEWAY_AGENT_KEY", "").strip() or None  # no child process may have it
    asyncio.run(_serve(category, key, options, incoming, outgoing))


async def _serve(
    category: str, key: str | None, options: ClientOptions, incoming: int, outgoing: int
) -> None:
    async with open_runtime(load_settings(trust_working_directory=False)) as runtime:
        writer = LineWriter(outgoing)
        server = StdioServer(runtime, category, key, writer, options)
        await _check_access(runtime, server.new_context())
        lines = read_lines(incoming, runtime.settings.limits.body_bytes)
        serving = background.share(server.serve(lines), "stdio")
        client_gone = background.share(writer.broken.wait(), "stdout watch")
        for number in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):  # on Windows
                asyncio.get_running_loop().add_signal_handler(number, client_gone.cancel)
        await asyncio.wait([serving, client_gone], return_when=asyncio.FIRST_COMPLETED)
        await background.stop(serving, client_gone)
        if serving.done() and not serving.cancelled():
            serving.result()


async def _check_access(runtime: Runtime, context: RequestContext) -> None:
    """Warn of a refusal but keep serving: the client shows the error, and a grant may follow."""
    try:
        await runtime.pipeline.admit(context)
    except Refusal as refusal:
        if refusal.reason is Reason.UNKNOWN_CATEGORY:
            raise OperatorError(refusal.message) from None
        warn([refusal.message])
