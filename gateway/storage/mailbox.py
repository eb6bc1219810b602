"""Delivering a message to whichever worker waits for it.

A message for this worker is delivered in memory. Any other goes into a table, which a worker
polls only while it waits for something. That needs no LISTEN, so it works on SQLite and behind
PgBouncer. A message is delivered at most once, and expires soon if nobody receives it.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import delete, select

from gateway import background, jsontext
from gateway.clock import utc_now
from gateway.jsontext import JsonObject
from gateway.storage.database import DATABASE_ERRORS, Database
from gateway.storage.maintenance import delete_gradually
from gateway.storage.portable import upsert
from gateway.storage.tables import mail

Receiver = Callable[[JsonObject], object]

_POLL_SECONDS = 0.1
_LIFETIME = timedelta(seconds=30)
_MAX_PER_POLL = 500


class Mailbox:
    """A message queue between workers, kept in the database."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._receivers: dict[str, Receiver] = {}
        self._polling: asyncio.Task[None] | None = None
        self._last_order = 0

    def subscribe(self, address: str, receiver: Receiver) -> None:
        """Receive an address's messages. It is stored as it is, so keep users' text out of it."""
        self._receivers[address] = receiver
        if self._polling is None:
            self._polling = background.spawn(self._poll(), "mailbox")

    def unsubscribe(self, address: str, receiver: Receiver) -> None:
        if self._receivers.get(address) == receiver:
            del self._receivers[address]

    def deliver_locally(self, address: str, message: JsonObject) -> bool:
        """Deliver a message if its receiver is on this worker, and return whether it was."""
        receiver = self._receivers.get(address)
        if receiver is not None:
            receiver(message)
        return receiver is not None

    async def post(self, address: str, message: JsonObject, *, once: bool = False) -> str | None:
        """Send a message, and return its row's id if it needed one.

        With `once`, at most one message waits at the address.
        """
        if self.deliver_locally(address, message):
            return None
        self._last_order = max(self._last_order + 1, time.time_ns())
        row = {
            "id": address if once else f"{self._last_order:x}{secrets.token_hex(4)}",
            "address": address,
            "message": jsontext.encode_text(message),
            "expires_at": utc_now() + _LIFETIME,
        }
        async with self._database.engine.begin() as connection:
            await connection.execute(upsert(connection, mail).on_conflict_do_nothing(), row)
        return str(row["id"])

    async def withdraw(self, row_id: str) -> bool:
        """Delete a posted message. Return True if nobody had received it, so nobody will."""
        async with self._database.engine.begin() as connection:
            return (await connection.execute(delete(mail).filter_by(id=row_id))).rowcount > 0

    async def delete_expired(self) -> None:
        await delete_gradually(self._database, mail.c.id, mail.c.expires_at < utc_now())

    async def close(self) -> None:
        await background.stop(self._polling)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._receivers:
                self._polling = None
                return
            with suppress(*DATABASE_ERRORS):
                await self._collect()

    async def _collect(self) -> None:
        waiting = select(mail.c.id, mail.c.address).where(mail.c.expires_at > utc_now())
        async with self._database.engine.begin() as connection:
            rows = await connection.execute(waiting.order_by(mail.c.id))
            ours = [row.id for row in rows if row.address in self._receivers][:_MAX_PER_POLL]
            if not ours:
                return
            taken = await connection.execute(
                delete(mail).where(mail.c.id.in_(ours)).returning(mail)
            )
        for row in sorted(taken, key=lambda row: row.id):
            self.deliver_locally(row.address, jsontext.decode(row.message))
