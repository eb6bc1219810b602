"""The process log on stderr. Credentials are masked, and control characters are escaped."""

import logging
import os
import re
import sys
from datetime import UTC, datetime

from gateway.errors import OperatorError
from gateway.terminal import json_line, printable

_JWT = r"(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w.-]{8,}"
CREDENTIAL = re.compile(rf"gw[a-z]_[A-Za-z0-9_-]{{20,}}|{_JWT}", re.ASCII)
FORMAT_VARIABLE = "GATEWAY_LOG_FORMAT"
FORMATS = ("text", "json")


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        lines = super().format(record).split("\n")
        return CREDENTIAL.sub("[masked]", "\n  ".join(map(printable, lines)))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        texts = {"logger": record.name, "message": record.getMessage()}
        if record.exc_info:
            texts["exception"] = self.formatException(record.exc_info)
        elif record.exc_text:
            texts["exception"] = record.exc_text
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "pid": record.process,
        }
        return json_line(entry | {name: _masked_utf8(text) for name, text in texts.items()})


def _masked_utf8(text: str) -> str:
    return CREDENTIAL.sub("[masked]", text).encode(errors="backslashreplace").decode()


def log_traceback(logger: logging.Logger, traceback: str, message: str, *args: object) -> None:
    """Log an error with a traceback that was formatted early, to mask a call's secrets in it.

    It goes in the standard `exc_text`, so that a host app's formatter and pytest's show it too.
    """
    if logger.isEnabledFor(logging.ERROR):
        file, line, function, _ = logger.findCaller(stacklevel=2)
        record = logger.makeRecord(
            logger.name, logging.ERROR, file, line, message, args, None, function
        )
        record.exc_text = "\n".join(traceback.splitlines())
        logger.handle(record)


def log_format() -> str:
    chosen = os.environ.get(FORMAT_VARIABLE, "").strip().lower() or "text"
    if chosen not in FORMATS:
        raise OperatorError(f"{FORMAT_VARIABLE} must be text or json, not {chosen!r}.")
    return chosen


def configure_logging(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler(sys.stderr)
    if log_format() == "json":
        handler.setFormatter(_JsonFormatter())
        logging.captureWarnings(True)
        for name in ("uvicorn", "uvicorn.access"):  # the uvicorn command gives them handlers
            if (logger := logging.getLogger(name)).handlers:
                logger.handlers, logger.propagate = [], True
    else:
        handler.setFormatter(_TextFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("gateway").setLevel(level)
    # The pool reports each broken connection with a traceback; outages are reported once, by us.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
