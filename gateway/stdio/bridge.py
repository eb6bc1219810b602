"""Serving one client over stdio from a remote gateway, which makes every check."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

from gateway import background
from gateway.config.models import Limits
from gateway.http_client import HttpError
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import envelope
from gateway.protocol.errors import HEADER_MISMATCH, INTERNAL_ERROR, Reason
from gateway.protocol.splitting import Line
from gateway.server.pending import PendingMessages, requests_in
from gateway.stdio.messages import Backlog, parse_line
from gateway.stdio.remote import MAX_MESSAGE_BYTES, MAX_NESTING, RemoteGateway, messages_of
from gateway.stdio.streams import LineWriter

logger = logging.getLogger("gateway.stdio")

_LIMITS = Limits(body_bytes=MAX_MESSAGE_BYTES, values=MAX_MESSAGE_BYTES, nesting=MAX_NESTING)
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.25, 30


class StdioBridge:
    """Posts each line to a remote gateway, and writes its answers as lines."""

    def __init__(self, remote: RemoteGateway, writer: LineWriter, *, has_key: bool) -> None:
        self._remote = remote
        self._writer = writer
        self._has_key = has_key
        self._pending = PendingMessages()
        self._input_ended = asyncio.Event()
        self._session_stream: asyncio.Task[None] | None = None

    async def serve(self, lines: AsyncIterator[Line]) -> None:
        """Return once the input has ended and all of it is answered."""
        backlog = Backlog()
        try:
            async for line in lines:
                parsed = parse_line(line, _LIMITS)
                payload = parsed.payload
                if parsed.refusal is not None:
                    error = parsed.refusal.as_error()
                    await self._writer.write(envelope.error_message(envelope.id_of(payload), error))
                    continue
                self._pending.apply_cancellations(payload)
                task = self._pending.start(payload, partial(self._answer, payload, line.text))
                method = as_object(payload).get("method")
                if method in ("initialize", "notifications/initialized"):
                    await asyncio.wait([task])  # the next line may already depend on its session
                if method == "notifications/initialized":
                    await background.stop(self._session_stream)
                    self._session_stream = background.spawn(self._relay_stream(), "session stream")
                await backlog.add(task, parsed.size)
            self._input_ended.set()
            await self._pending.wait()
            await self._writer.flush()
        finally:
            await background.stop(*self._pending.tasks, self._session_stream)
            await self._remote.end_session()

    async def _answer(self, payload: Any, body: bytes) -> None:
        try:
            if as_object(payload).get("method") == "subscriptions/listen":
                answer = await background.first(self._send(payload, body), self._until_input_ends())
            else:
                answer = await self._send(payload, body)
        except HttpError as error:
            answer = _failure(f"The gateway {error}.", may_have_run=error.kind == "disconnected")
        if answer is None:
            return
        error_for_all = as_object(answer).get("error") if envelope.id_of(answer) is None else None
        requests = requests_in(payload)
        if error_for_all is not None and not requests:
            logger.warning("A message was not delivered: %s", _error_in(answer).get("message"))
        elif error_for_all is not None:
            errors = [envelope.error_message(envelope.id_of(r), error_for_all) for r in requests]
            await self._writer.write(errors if payload and isinstance(payload, list) else errors[0])
        elif requests:
            await self._writer.write(answer)

    async def _until_input_ends(self) -> JsonObject:
        await self._input_ended.wait()
        return _failure("The subscription ended with the input.")

    async def _send(self, payload: Any, body: bytes) -> Any:
        """Post a message. Only one that was refused for its headers, unrun, is posted again."""
        remote = self._remote
        headers = remote.headers_for(payload)
        status, answer = await self._post(payload, body, headers)
        code = _error_in(answer).get("code")
        if status == 404 and code == Reason.UNKNOWN_SESSION.code and "Mcp-Session-Id" in headers:
            await remote.renew_session(headers)
        elif status == 400 and code == HEADER_MISMATCH and isinstance(payload, dict):
            await remote.list_tools_again(payload)
        else:
            return answer
        if (corrected := remote.headers_for(payload)) == headers:
            return answer
        return (await self._post(payload, body, corrected))[1]

    async def _post(self, payload: Any, body: bytes, headers: dict[str, str]) -> tuple[int, Any]:
        """Relay the messages that precede the answer, and return the status and the answer."""
        with await self._remote.post(body, headers) as response:
            status, answer = response.status, None
            with suppress(HttpError):  # whatever has arrived decides
                async for message in messages_of(response):
                    if "method" in as_object(message):
                        await self._writer.write(message)
                    else:
                        answer = message
            self._remote.observe(payload, body, response, answer)
        if status == 401 and not self._has_key and (error := _error_in(answer)):
            error["message"] = "An agent key is required. Set it in GATEWAY_AGENT_KEY."
        if answer is not None or (status == 202 and not requests_in(payload)):
            return status, answer
        if status in (200, 202):
            return status, _failure("The gateway's answer did not arrive.", may_have_run=True)
        message = f"The gateway's URL answered HTTP {status}, with no MCP message."
        return status, _failure(message, may_have_run=status >= 500)

    async def _relay_stream(self) -> None:
        """Keep the session's GET stream open. After a 405, a new grant may still bring one."""
        remote, delay = self._remote, _MIN_RETRY_SECONDS
        while "Mcp-Session-Id" in (session := remote.session):
            with suppress(HttpError), await remote.open_stream() as response:
                if response.status == 200:
                    delay = _MIN_RETRY_SECONDS
                    async for message in messages_of(response):
                        await self._writer.write(message)
                elif response.status == 404:
                    await remote.renew_session(session)
                elif response.status == 405:
                    delay = _MAX_RETRY_SECONDS
            await asyncio.sleep(delay)
            delay = min(2 * delay, _MAX_RETRY_SECONDS)


def _error_in(answer: Any) -> JsonObject:
    first = answer[0] if isinstance(answer, list) else answer
    return as_object(as_object(first).get("error"))


def _failure(message: str, *, may_have_run: bool = False) -> JsonObject:
    """Return an error with no id, which stands for every request of its line."""
    message += " The request may have run, and was not sent again." if may_have_run else ""
    return envelope.error_message(None, {"code": INTERNAL_ERROR, "message": message})
