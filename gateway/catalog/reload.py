"""Reloading the TOML file when it changes. If it does not load, the old settings stay."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from gateway.audit.settings_changes import SettingsRecorder
from gateway.config.load import read_settings
from gateway.config.models import Settings
from gateway.errors import OperatorError
from gateway.storage import DATABASE_ERRORS

logger = logging.getLogger("gateway.config")

_POLL_SECONDS = 0.25


async def watch_settings_file(
    current: Settings,
    apply: Callable[[Settings], Awaitable[None]],
    recorder: SettingsRecorder | None,
) -> None:
    file = current.file
    handled = recorded = seen = refusal = None
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        earlier, seen = seen, _signature(file)
        # Wait until it has stopped changing: an editor may truncate it before it writes it.
        if seen is None or seen != earlier:
            continue
        with suppress(*DATABASE_ERRORS):  # the next round tries again
            if seen != handled:
                current, refusal = await _reload(current, apply, is_empty=not seen[2])
                handled, recorded = seen, None
            if recorder and seen != recorded:
                await (recorder.refused(file, refusal) if refusal else recorder.accepted(current))
                recorded = seen


async def _reload(
    current: Settings, apply: Callable[[Settings], Awaitable[None]], *, is_empty: bool
) -> tuple[Settings, str | None]:
    """Return the settings that are now in force, and the reason if the file was refused."""
    file = current.file
    try:
        settings = read_settings(file)
        if _in_effect(settings) != _in_effect(current):
            if is_empty:  # as `render > gateway.toml` leaves it, until it prints
                raise OperatorError(f"{file} is empty. If that is meant, put a comment in it.")
            await apply(settings)
            logger.info("Reloaded %s", file)
    except OperatorError as error:
        logger.error("%s The earlier settings stay in force.", error)
        return current, str(error)
    except DATABASE_ERRORS:
        raise
    except Exception as error:  # a plug-in's validator can raise anything
        logger.exception("%s could not be applied. The earlier settings stay in force.", file)
        return current, f"{file}: could not be applied: {type(error).__name__}. See the server log."
    return settings, None


def _in_effect(settings: Settings) -> object:
    """A client option that is written out overrides a credential's own default."""
    return settings.model_dump(), settings.clients.model_fields_set


def _signature(file: Path) -> tuple[int, int, int] | None:
    """Return its inode, modification time and size."""
    try:
        stat = file.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size
