"""A 2026-07-28 client with an older server: the server's requests become `input_required`.

The server's call stays open here, parked, while the client is away. The client's retry may reach
any worker, so each round is attended through the mailbox: the retry posts its answers and an
address, and the parked call sends that address whatever happens next.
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

_PICK_UP_SECONDS = 3


class SuspendedCall(ClientChannel):
    def __init__(self, call: CheckedCall, mailbox: Mailbox) -> None:
        super().__init__(call.context, call.params)
        self._mailbox = mailbox
        self._open: dict[str, tuple[JsonObject, asyncio.Future[JsonObject]]] = {}
        self._asked = 0
        self._attendant: Outbox | None = None  # None while the client is away
        self._address = ""
        self._ending: JsonObject | None = None
        self._work: asyncio.Task[None] | None = None

    def start(self, work: Callable[[], Awaitable[JsonObject]], attendant: str) -> None:
        self._attend(attendant)
        self._work = background.spawn(self._run(work), "parked call")

    async def ask(self, method: str, params: JsonObject) -> JsonObject:
        self._asked += 1
        key = f"{method.partition('/')[0]}-{self._asked}"
        answer: asyncio.Future[JsonObject] = asyncio.Future()
        self._open[key] = translate.question_for_modern(method, params), answer
        # A moment later, so that questions which were sent together go out together.
        asyncio.get_running_loop().call_later(0.005, self._report)
        try:
            with self._clock_stopped():
                return await answer
        finally:
            self._open.pop(key, None)

    def _emit(self, message: JsonObject, size: int) -> None:
        if self._attendant is not None:
            self._attendant.put({"tell": message}, size)

    async def _run(self, work: Callable[[], Awaitable[JsonObject]]) -> None:
        try:
            self._ending = {"result": await work()}
        except RemoteError as remote:
            self._ending = {"error": remote.error}
        except ToolFailure as failure:
            self._ending = {"failure": [failure.code, failure.message]}
        finally:
            self._ending = self._ending or {"failure": ["tool_unavailable", "The call was ended."]}
            self._report()
            for _, answer in self._open.values():
                if not answer.done():
                    answer.set_result(declined("The client's call has ended."))
            # The client may be on its way back for the ending.
            asyncio.get_running_loop().call_later(60, self._move_to, "")

    def _attend(self, attendant: str) -> None:
        self._move_to(f"parked:{secrets.token_hex(16)}")
        self._attendant = Outbox(partial(self._mailbox.post, attendant))
        self._attendant.put({"parked": self._address})

    def _report(self) -> None:
        """End the round, if there is an ending or a question to end it with."""
        if self._attendant is None or not (self._ending or self._open):
            return
        questions = {key: question for key, (question, _) in self._open.items()}
        self._attendant.put(self._ending or {"questions": questions})
        self._attendant = None
        if self._ending:
            self._move_to("")

    def _move_to(self, address: str) -> None:
        """Each round has an address of its own, so a retry cannot be used twice."""
        self._mailbox.unsubscribe(self._address, self._receive)
        self._address = address
        if address:
            self._mailbox.subscribe(address, self._receive)

    def _receive(self, letter: JsonObject) -> None:
        if "cancel" in letter and self._work is not None:
            self._work.cancel()
        elif self._attendant is None:
            self.progress_token, self.log_level = letter["progress_token"], letter["log_level"]
            self._attend(letter["attendant"])
            for key, response in letter["responses"].items():
                if key in self._open and isinstance(response, dict):
                    answer = self._open.pop(key)[1]
                    if not answer.done():
                        answer.set_result({"result": response})
            self._report()


async def attend(
    call: CheckedCall, mailbox: Mailbox, begin: Callable[[str], Awaitable[None]]
) -> Answer:
    """Serve one round. `begin` gives the parked call the address to report to."""
    letters: asyncio.Queue[JsonObject] = asyncio.Queue()
    address, parked = f"attendant:{secrets.token_hex(16)}", None
    mailbox.subscribe(address, letters.put_nowait)
    try:
        await begin(address)
        parked = await _picked_up(letters)
        while "tell" in (letter := await letters.get()):
            if call.context.stream is not None:
                await call.context.stream.send(letter["tell"])
    except asyncio.CancelledError:
        if parked is not None:
            background.spawn(mailbox.post(parked, {"cancel": True}), "cancellation")
        raise
    finally:
        mailbox.unsubscribe(address, letters.put_nowait)
    if "error" in letter:
        raise RemoteError(letter["error"])
    if "failure" in letter:
        raise ToolFailure(*letter["failure"])
    if "result" in letter:
        return Answer(letter["result"])
    result = {"resultType": "input_required", "inputRequests": letter["questions"]}
    return Answer(result, "input_required", state={"parked": parked})


async def resume(call: CheckedCall, mailbox: Mailbox, log_level: str | None) -> Answer:
    async def post_answers(attendant: str) -> None:
        letter = {
            "attendant": attendant,
            "responses": as_object(call.params.get("inputResponses")),
            "progress_token": as_object(call.params.get("_meta")).get("progressToken"),
            "log_level": log_level,
        }
        await mailbox.post(as_object(call.state)["parked"], letter, once=True)

    return await attend(call, mailbox, post_answers)


async def _picked_up(letters: asyncio.Queue[JsonObject]) -> str:
    try:
        async with asyncio.timeout(_PICK_UP_SECONDS):
            return str((await letters.get())["parked"])
    except TimeoutError:
        message = "Invalid params: this requestState was used, or its call has ended. Call again."
        raise Refusal(Reason.INVALID_PARAMS, message) from None
