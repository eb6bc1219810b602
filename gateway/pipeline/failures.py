"""Turning any exception into what the caller is told."""

import logging

from gateway.core.tool import ToolFailure
from gateway.protocol.errors import Reason, Refusal, database_unavailable
from gateway.storage import DATABASE_ERRORS

logger = logging.getLogger("gateway.pipeline")


def as_refusal(error: Exception, where: str) -> Refusal:
    """Return the refusal for an exception. An unexpected one is logged here."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ToolFailure):  # outside a tool call, where it cannot be a result
        reason = Reason.UPSTREAM_SLOW if error.code == "timeout" else Reason.UPSTREAM_DOWN
        return Refusal(reason, error.message, data={"gateway/error": error.code})
    if isinstance(error, DATABASE_ERRORS):
        return database_unavailable()
    logger.error("Internal error in %s", where, exc_info=error)
    return Refusal(Reason.INTERNAL, f"Internal error in {where}.")
