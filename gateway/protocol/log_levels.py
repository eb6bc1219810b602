"""The levels of MCP log messages."""

from gateway.protocol.errors import Reason, Refusal

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


def checked_level(level: object) -> str:
    if not isinstance(level, str) or level not in LOG_LEVELS:
        levels = ", ".join(LOG_LEVELS)
        raise Refusal(Reason.INVALID_PARAMS, f"Invalid params: a log level is one of {levels}.")
    return level
