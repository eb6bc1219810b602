"""The limit on open files, which every connection counts against."""

import logging
import sys
import time
from contextlib import suppress
from functools import lru_cache

if sys.platform != "win32":
    import resource

logger = logging.getLogger("gateway.web")

_WANTED = 65_536  # no more, since children inherit it, and some close each number in turn


def raise_limit() -> None:
    """The usual 1,024 are used up by 500 proxied streams."""
    if sys.platform != "win32" and _limit() < _WANTED:
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _WANTED if hard == resource.RLIM_INFINITY else min(hard, _WANTED)
        with suppress(OSError, ValueError):  # macOS has a lower ceiling than it says
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def has_room_for(connections: int) -> bool:
    """A quarter is kept for the database and the upstreams."""
    if connections <= _limit() * 3 // 4:
        return True
    _warn(int(time.monotonic() // 60))
    return False


@lru_cache(maxsize=1)  # once in each minute
def _warn(minute: int) -> None:
    logger.warning("New connections are refused: only %d files may be open (ulimit -n)", _limit())


def _limit() -> int:
    if sys.platform == "win32":
        return _WANTED
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft
