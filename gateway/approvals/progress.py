"""Progress notifications for a call that waits for approval."""

import asyncio

from gateway.core.call import Call
from gateway.core.context import ResponseStream
from gateway.jsontext import JsonObject, as_object
from gateway.protocol.envelope import notification_message

_METHOD = "notifications/progress"
_INTERVAL_SECONDS = 2  # under the shortest timeout that a common client has, which is 5 s
# Progress must increase. Steps this small leave the tool's own values as they are, except a 0.
_STEPS_PER_UNIT = 1_000_000


class ApprovalProgress:
    """A response stream that reports a wait, and keeps the tool's later progress above that."""

    def __init__(self, stream: ResponseStream, token: object) -> None:
        self._stream = stream
        self._token = token
        self._steps = 0
        # These reports reveal nothing, so a revocation need not interrupt the call for them.
        self.is_streaming = False

    @classmethod
    def attach(cls, call: Call) -> "ApprovalProgress | None":
        """Make this the call's stream, if its client asked for progress and can receive it."""
        context, token = call.context, as_object(call.params.get("_meta")).get("progressToken")
        if token is None or context.stream is None or not context.stream.can_stream:
            return None
        if not isinstance(context.stream, ApprovalProgress):
            context.stream = cls(context.stream, token)
        return context.stream

    async def report(self, approval_id: str) -> None:
        text = f"Waiting for a person to approve this call (approval {approval_id})."
        params = {"progressToken": self._token, "progress": self._next_step(), "message": text}
        await self._stream.send(notification_message(_METHOD, params))

    async def keep_reporting(self, approval_id: str) -> None:
        while True:
            await asyncio.sleep(_INTERVAL_SECONDS)
            await self.report(approval_id)

    @property
    def can_stream(self) -> bool:
        return self._stream.can_stream

    async def send(self, message: JsonObject) -> None:
        self.is_streaming = True
        if message.get("method") == _METHOD:
            params = as_object(message.get("params"))
            progress = params.get("progress")
            if isinstance(progress, int | float) and progress <= self._steps / _STEPS_PER_UNIT:
                message = message | {"params": params | {"progress": self._next_step()}}
        await self._stream.send(message)

    async def closed(self) -> None:
        await self._stream.closed()

    def _next_step(self) -> float:
        self._steps += 1
        return self._steps / _STEPS_PER_UNIT
