"""Forwarding an HTTP+SSE client's message to the worker that holds its stream.

The message goes through the mailbox in pieces. All but the first, which is small, wait until the
receiver asks for them, so the database holds at most one piece of a message. Pieces are encrypted
with a key that comes from the stream's secret, which only the client's message URL carries.
"""

import asyncio
import base64
import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.jsontext import JsonObject
from gateway.protocol.errors import Reason, Refusal
from gateway.server.replica_protocol import SSE_PREFIX
from gateway.storage.mailbox import Mailbox

# The first two pieces together pass the size at which the receiver reserves memory for a body.
_FIRST_PIECE_BYTES = 16 * 1024
_SECOND_PIECE_BYTES = 64 * 1024
_PIECE_BYTES = 1024 * 1024
_PICKUP_SECONDS = 3
_NONCE_BYTES = 12


def address_of(secret: str) -> str:
    """Return the mailbox address of the stream that has this secret."""
    return SSE_PREFIX + hashlib.sha256(f"address {secret}".encode()).hexdigest()[:32]


def stream_ended() -> Refusal:
    return Refusal(Reason.UNKNOWN_SESSION, "Session not found. Open the event stream again.")


async def forward(mailbox: Mailbox, secret: str, body: bytes, timeout: float) -> None:
    """Return once the stream's worker has accepted the message, or raise its Refusal."""
    cipher, transfer = _Cipher(secret), secrets.token_hex(12)
    sender, receiver = _addresses(transfer)
    sent = _FIRST_PIECE_BYTES
    with _inbox(mailbox, sender) as replies:
        first = {"transfer": transfer, "size": len(body), "piece": cipher.encrypt(body[:sent])}
        row = await mailbox.post(address_of(secret), first)
        reply = await _next(replies, _PICKUP_SECONDS)
        if reply is None and row is not None and await mailbox.withdraw(row):
            raise stream_ended()
        reply = reply or await _next(replies, timeout)
        while reply is not None and "more" in reply:
            piece = body[sent : sent + reply["more"]]
            sent += len(piece)
            await mailbox.post(receiver, {"piece": cipher.encrypt(piece)})
            reply = await _next(replies, timeout)
    if reply is None:
        message = "The stream's worker did not confirm this message, and may have received it."
        raise Refusal(Reason.UNAVAILABLE, message)
    if "refused" in reply:
        reason = Reason.__members__.get(reply["refused"], Reason.UNAVAILABLE)
        raise Refusal(reason, reply["message"], retry_after=reply["retry_after"])


class ForwardedMessage:
    """The receiving end of `forward`."""

    def __init__(self, mailbox: Mailbox, secret: str, first: JsonObject) -> None:
        self.size: int = first["size"]
        self._mailbox = mailbox
        self._cipher = _Cipher(secret)
        self._first: str = first["piece"]
        self._sender, self._receiver = _addresses(first["transfer"])
        self._received = 0

    @property
    def has_more(self) -> bool:
        return self._received < self.size

    async def read(self) -> bytes:
        """Return the next piece. The caller sets the timeout."""
        encrypted = self._first
        if self._received:
            size = _PIECE_BYTES if self._received > _FIRST_PIECE_BYTES else _SECOND_PIECE_BYTES
            with _inbox(self._mailbox, self._receiver) as pieces:
                await self._mailbox.post(self._sender, {"more": size})
                encrypted = (await pieces.get())["piece"]
        piece = self._cipher.decrypt(encrypted)
        self._received += len(piece)
        return piece

    async def confirm(self) -> None:
        await self._mailbox.post(self._sender, {"accepted": True})

    async def refuse(self, refusal: Refusal) -> None:
        reply = {"refused": refusal.reason.name, "retry_after": refusal.retry_after}
        await self._mailbox.post(self._sender, reply | {"message": refusal.message})


class _Cipher:
    def __init__(self, secret: str) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # slow to import

        self._aes = AESGCM(hashlib.sha256(f"key {secret}".encode()).digest())

    def encrypt(self, piece: bytes) -> str:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return base64.b64encode(nonce + self._aes.encrypt(nonce, piece, None)).decode()

    def decrypt(self, text: str) -> bytes:
        raw = base64.b64decode(text)
        return self._aes.decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], None)


def _addresses(transfer: str) -> tuple[str, str]:
    return f"{SSE_PREFIX}{transfer}:sender", f"{SSE_PREFIX}{transfer}:receiver"


@contextmanager
def _inbox(mailbox: Mailbox, address: str) -> Iterator[asyncio.Queue[JsonObject]]:
    inbox: asyncio.Queue[JsonObject] = asyncio.Queue()
    mailbox.subscribe(address, inbox.put_nowait)
    try:
        yield inbox
    finally:
        mailbox.unsubscribe(address, inbox.put_nowait)


async def _next(inbox: asyncio.Queue[JsonObject], timeout: float) -> JsonObject | None:
    try:
        return await asyncio.wait_for(inbox.get(), timeout)
    except TimeoutError:
        return None
