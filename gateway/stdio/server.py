"""Serving one client over stdio, from this process's own runtime."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from functools import partial

from gateway.core.context import RequestContext
from gateway.jsontext import as_object
from gateway.protocol.splitting import Line
from gateway.runtime import Runtime
from gateway.server.duplex import DuplexConnection
from gateway.stdio.messages import Backlog, parse_line
from gateway.stdio.streams import LineWriter


class StdioServer:
    """Serves one category, or with None all of them, to one client as lines of JSON-RPC."""

    def __init__(
        self,
        runtime: Runtime,
        category: str | None,
        key: str | None,
        options: Mapping[str, object],
        writer: LineWriter,
    ) -> None:
        self._runtime = runtime
        self._category = category
        self._key = key
        self._options = options
        self._writer = writer
        self._connection = DuplexConnection(
            runtime.pipeline,
            runtime.dispatcher,
            runtime.stopping,
            partial(runtime.endpoint_or_aggregate, category),
            self.new_context,
            writer.write,
        )

    def new_context(self) -> RequestContext:
        settings = self._runtime.settings
        options = settings.clients.updated(self._options) if self._options else settings.clients
        return RequestContext(
            "stdio", self._category, self._key, locale=settings.locale, options=options
        )

    async def serve(self, lines: AsyncIterator[Line]) -> None:
        """Return once the input has ended and all of it is answered."""
        connection, backlog = self._connection, Backlog()
        try:
            async for line in lines:
                parsed = parse_line(line, self._runtime.settings.limits)
                context = self.new_context()
                context.payload_cut = parsed.is_cut
                task = connection.accept(
                    context, parsed.payload, self._writer.write, parsed.refusal
                )
                if as_object(parsed.payload).get("method") == "initialize":
                    await asyncio.wait([task])  # the next line may already depend on its session
                await backlog.add(task, parsed.size)
            self._runtime.stopping.set()
            await connection.pending.wait()
            await self._writer.flush()
        finally:
            await connection.close()
