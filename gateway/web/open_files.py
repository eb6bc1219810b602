"""The limit on open files, which every connection counts against."""

import logging
import sys
import time
from contextlib import suppress
from functools import lru_cache

if sys.platform != "win32":
    import resource

logger = logging.getLogger("gateway.web")

_TARGET_LIMIT = 65_536  # no higher: children inherit it, and some close every descriptor


def raise_limit() -> None:
    """Raise the soft limit, since 500 proxied streams use up the usual 1,024."""
    if sys.platform != "win32" and _limit() < _TARGET_LIMIT:
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        target = _TARGET_LIMIT if hard == resource.RLIM_INFINITY else min(hard, _TARGET_LIMIT)
        with suppress(OSError, ValueError):  # macOS has a lower ceiling than it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard))


def has_room_for(connections: int) -> bool:
    """Return whether this many connections leave a quarter for the database and upstreams."""
    if connections <= _limit() * 3 // 4:
        return True
    _warn(int(time.monotonic() // 60))
    return False


@lru_cache(maxsize=1)  # once in each minute
def _warn(minute: int) -> None:
    logger.warning("New connections are refused: only %d files may be open (ulimit -n)", _limit())


def _limit() -> int:
    if sys.platform == "win32":
        return _TARGET_LIMIT
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft
