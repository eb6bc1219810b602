"""The unanswered messages of a client that sends all of them over one channel."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

from gateway import background
from gateway.jsontext import as_object
from gateway.protocol import envelope
from gateway.protocol.errors import Refusal

MAX_RUNNING = 64


class PendingMessages:
    """Runs each message in a task, which `notifications/cancelled` can cancel."""

    def __init__(self) -> None:
        self.tasks: dict[asyncio.Task[None], envelope.RequestId | None] = {}
        self._running = asyncio.Semaphore(MAX_RUNNING)

    def start(self, payload: Any, answer: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Only requests wait for a turn, since a running one may need any other message."""
        is_request = bool(requests_in(payload))
        # stdio reads no further line, not even a cancellation, until `initialize` is answered.
        waits = is_request and as_object(payload).get("method") != "initialize"

        async def answer_when_free() -> None:
            async with self._running if waits else nullcontext():
                await answer()

        task = background.spawn(answer_when_free(), "client message")
        self.tasks[task] = envelope.id_of(payload) if is_request else None
        task.add_done_callback(self.tasks.pop)
        return task

    def apply_cancellations(self, payload: Any) -> None:
        for message in map(as_object, _messages_in(payload)):
            if message.get("method") != "notifications/cancelled" or _needs_response(message):
                continue
            target = envelope.id_of({"id": as_object(message.get("params")).get("requestId")})
            for task, request_id in self.tasks.items():
                if target is not None and request_id == target and not task.cancelling():
                    task.cancel()

    async def wait(self) -> None:
        """Return once every message has been answered."""
        while self.tasks:
            await asyncio.wait(self.tasks)


def requests_in(payload: Any) -> list[Any]:
    """Return the messages that need a response: the requests, and any that are invalid."""
    return [message for message in _messages_in(payload) if _needs_response(message)]


def _messages_in(payload: Any) -> list[Any]:
    return payload if isinstance(payload, list) and payload else [payload]


def _needs_response(message: Any) -> bool:
    try:
        read = envelope.read_message(message)
    except Refusal:
        return True
    return isinstance(read, envelope.Request) and read.id is not None
