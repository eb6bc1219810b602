"""Reloading the TOML file when it changes. If it does not load, the old settings stay."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from gateway.config.load import read_settings
from gateway.config.models import Settings
from gateway.errors import OperatorError
from gateway.storage import DATABASE_ERRORS

logger = logging.getLogger("gateway.config")

_POLL_SECONDS = 0.25


async def watch_settings_file(
    current: Settings, apply: Callable[[Settings], Awaitable[None]]
) -> None:
    file = current.file
    handled = seen = None
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        earlier, seen = seen, _signature(file)
        # Wait until it has stopped changing: an editor may truncate it before it writes it.
        if seen is None or seen != earlier or seen == handled:
            continue
        try:
            settings = read_settings(file)
            if settings.model_dump() != current.model_dump():
                if not seen[2]:  # as `render > gateway.toml` leaves it, until it prints
                    raise OperatorError(f"{file} is empty. If that is meant, put a comment in it.")
                await apply(settings)
                current = settings
                logger.info("Reloaded %s", file)
        except OperatorError as error:
            logger.error("%s The earlier settings stay in force.", error)
        except DATABASE_ERRORS:
            continue
        except Exception:  # a plug-in's validator can raise anything, and the next edit may fix it
            logger.exception("%s could not be applied. The earlier settings stay in force.", file)
        handled = seen


def _signature(file: Path) -> tuple[int, int, int] | None:
    """Return its inode, modification time and size."""
    try:
        stat = file.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size
