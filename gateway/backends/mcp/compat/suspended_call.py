"""A modern client with a legacy upstream: elicitation, sampling and roots become `input_required`.

The upstream call stays open on this worker, suspended, until the client retries. The retry may
reach any worker, so each round goes through the mailbox: the retry posts its input responses and a
reply address, and the suspended call sends whatever happens next to that address.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

from gateway import background
from gateway.backends.mcp.compat import translate
from gateway.backends.mcp.sessions.client_channel import ClientChannel, declined
from gateway.core.call import Answer, CheckedCall
from gateway.core.outbox import Outbox
from gateway.core.tool import ToolFailure
from gateway.jsontext import JsonObject, as_object
from gateway.protocol.errors import Reason, Refusal, RemoteError
from gateway.storage.mailbox import Mailbox
from gateway.storage.maintenance import retry

# Replicas of release 0.1.0 exchange these mailbox addresses and message keys with this code, and
# the first key is also in signed request states. No key in this module may change its value.
_CALL_PREFIX = "parked:"
_REPLY_PREFIX = "attendant:"
_CALL_ADDRESS = "parked"
_REPLY_ADDRESS = "attendant"
_NOTIFICATION = "tell"
_INPUT_REQUESTS = "questions"

_ACKNOWLEDGE_TIMEOUT_SECONDS = 3
_BATCH_SECONDS = 0.005  # lets server requests that were sent together share a round
_KEEP_OUTCOME_SECONDS = 60  # for a retry that arrives after the call has ended

Send = Callable[[ClientChannel], Awaitable[JsonObject]]


class SuspendedCall(ClientChannel):
    """An upstream call that stays open across the rounds of a client's request."""

    def __init__(self, call: CheckedCall, mailbox: Mailbox) -> None:
        super().__init__(call.context, call.params)
        self._mailbox = mailbox
        self._unanswered: dict[str, tuple[JsonObject, asyncio.Future[JsonObject]]] = {}
        self._request_count = 0
        self._replies: Outbox | None = None  # None between rounds
        self._address = ""
        self._outcome: JsonObject | None = None
        self._task: asyncio.Task[None] | None = None

    async def start(self, send: Send, reply_address: str) -> None:
        self._begin_round(reply_address)
        self._task = background.spawn(self._run(send), "suspended call")

    async def request(self, method: str, params: JsonObject) -> JsonObject:
        self._request_count += 1
        key = f"{method.partition('/')[0]}-{self._request_count}"
        response: asyncio.Future[JsonObject] = asyncio.Future()
        self._unanswered[key] = translate.input_request(method, params), response
        asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._end_round)
        try:
            with self._timeout_paused():
                return await response
        finally:
            self._unanswered.pop(key, None)

    def _send(self, message: JsonObject, size: int) -> None:
        if self._replies is not None:
            self._replies.put({_NOTIFICATION: message}, size)

    async def _run(self, send: Send) -> None:
        try:
            self._outcome = {"result": await send(self)}
        except RemoteError as remote:
            self._outcome = {"error": remote.error}
        except ToolFailure as failure:
            self._outcome = {"failure": [failure.code, failure.message], "details": failure.details}
        finally:
            if self._outcome is None:
                self._outcome = {"failure": ["tool_unavailable", "The call was ended."]}
            self._end_round()
            for _, response in self._unanswered.values():
                if not response.done():
                    response.set_result(declined("The client's call has ended."))
            if self._address:  # otherwise the outcome is delivered, and the timer would keep it
                asyncio.get_running_loop().call_later(_KEEP_OUTCOME_SECONDS, self._set_address, "")

    def _begin_round(self, reply_address: str) -> None:
        # Each round has an address of its own, so a request state cannot be used twice.
        self._set_address(_CALL_PREFIX + secrets.token_hex(16))
        self._replies = Outbox(partial(self._reply, reply_address))
        self._replies.put({_CALL_ADDRESS: self._address})

    async def _reply(self, address: str, message: JsonObject) -> None:
        """Post a reply, and retry if that fails, since it may be the call's only result."""
        post = partial(self._mailbox.post, address, message)
        await retry(post, "A reply of a suspended call", _KEEP_OUTCOME_SECONDS)

    def _end_round(self) -> None:
        """End the round, if there is an outcome or an input request to end it with."""
        if self._replies is None or not (self._outcome or self._unanswered):
            return
        requests = {key: request for key, (request, _) in self._unanswered.items()}
        self._replies.put(self._outcome or {_INPUT_REQUESTS: requests})
        self._replies = None
        if self._outcome:
            self._set_address("")

    def _set_address(self, address: str) -> None:
        """Receive at this address only, or at none if it is empty."""
        self._mailbox.unsubscribe(self._address, self._receive)
        self._address = address
        if address:
            self._mailbox.subscribe(address, self._receive)

    def _receive(self, message: JsonObject) -> None:
        if "cancel" in message and self._task is not None:
            self._task.cancel()
        elif self._replies is None:
            self.progress_token, self.log_level = message["progress_token"], message["log_level"]
            self._begin_round(message[_REPLY_ADDRESS])
            for key, result in message["responses"].items():
                if key in self._unanswered and isinstance(result, dict):
                    response = self._unanswered.pop(key)[1]
                    if not response.done():
                        response.set_result({"result": result})
            self._end_round()


def is_retry(call: CheckedCall) -> bool:
    """Return whether the call's request state refers to a suspended call."""
    return call.state is not None and _CALL_ADDRESS in call.state


async def start(call: CheckedCall, mailbox: Mailbox, send: Send) -> Answer:
    """Send a call upstream so that it can be suspended, and serve its first round."""
    translate.requested_log_level(call.params)  # refuse a bad one while the caller still waits
    return await _serve_round(call, mailbox, partial(SuspendedCall(call, mailbox).start, send))


async def resume(call: CheckedCall, mailbox: Mailbox) -> Answer:
    """Pass a retry's input responses to its suspended call, and serve the next round."""
    log_level = translate.requested_log_level(call.params)

    async def post_responses(reply_address: str) -> None:
        message = {
            _REPLY_ADDRESS: reply_address,
            "responses": as_object(call.params.get("inputResponses")),
            "progress_token": as_object(call.params.get("_meta")).get("progressToken"),
            "log_level": log_level,
        }
        await mailbox.post(as_object(call.state)[_CALL_ADDRESS], message, once=True)

    return await _serve_round(call, mailbox, post_responses)


async def _serve_round(
    call: CheckedCall, mailbox: Mailbox, begin: Callable[[str], Awaitable[None]]
) -> Answer:
    """Serve one round. `begin` gives the reply address to the suspended call."""
    replies: asyncio.Queue[JsonObject] = asyncio.Queue()
    reply_address, call_address = _REPLY_PREFIX + secrets.token_hex(16), None
    mailbox.subscribe(reply_address, replies.put_nowait)
    try:
        await begin(reply_address)
        call_address = await _receive_call_address(replies)
        # The address comes twice if the post that carried it was retried.
        while _NOTIFICATION in (reply := await replies.get()) or _CALL_ADDRESS in reply:
            if _NOTIFICATION in reply and call.context.stream is not None:
                await call.context.stream.send(reply[_NOTIFICATION])
    except asyncio.CancelledError:
        if call_address is not None:
            background.spawn(mailbox.post(call_address, {"cancel": True}), "cancellation")
        raise
    finally:
        mailbox.unsubscribe(reply_address, replies.put_nowait)
    if "error" in reply:
        raise RemoteError(reply["error"])
    if "failure" in reply:
        raise ToolFailure(*reply["failure"], **reply.get("details", {}))
    if "result" in reply:
        return Answer(reply["result"])
    result = {"resultType": "input_required", "inputRequests": reply[_INPUT_REQUESTS]}
    return Answer(result, "input_required", state={_CALL_ADDRESS: call_address})


async def _receive_call_address(replies: asyncio.Queue[JsonObject]) -> str:
    try:
        async with asyncio.timeout(_ACKNOWLEDGE_TIMEOUT_SECONDS):
            return str((await replies.get())[_CALL_ADDRESS])
    except TimeoutError:
        message = (
            "Invalid params: this requestState was used, or its call has ended. "
            "The call may have taken effect."
        )
        raise Refusal(Reason.INVALID_PARAMS, message) from None
