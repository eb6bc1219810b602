"""The CEL library, imported on first use, and the functions that the gateway adds to it."""

import logging
import string
from collections.abc import Callable
from datetime import datetime
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from gateway.policy.rules.paths import under

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

time_zones = cache(available_timezones)


@cache
def cel() -> Any:
    """Import only the compiled module. Its package also imports a REPL, which stalls a worker."""
    package = find_spec("cel")
    spec = package and PathFinder.find_spec("cel.cel", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ImportError("common-expression-language is not installed")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    logging.getLogger("cel").setLevel(logging.CRITICAL)  # its messages may quote arguments
    return module


def _in_zone(read: Callable[[datetime], int]) -> Callable[[datetime, str], int]:
    return lambda moment, zone: read(moment.astimezone(ZoneInfo(zone)))


# The library has these in UTC only. As CEL defines them, most count from 0.
CLOCK_FUNCTIONS = {
    "getFullYear": _in_zone(lambda moment: moment.year),
    "getMonth": _in_zone(lambda moment: moment.month - 1),
    "getDate": _in_zone(lambda moment: moment.day),
    "getDayOfMonth": _in_zone(lambda moment: moment.day - 1),
    "getDayOfYear": _in_zone(lambda moment: moment.timetuple().tm_yday - 1),
    "getDayOfWeek": _in_zone(lambda moment: moment.isoweekday() % 7),
    "getHours": _in_zone(lambda moment: moment.hour),
    "getMinutes": _in_zone(lambda moment: moment.minute),
    "getSeconds": _in_zone(lambda moment: moment.second),
}
ADDED_FUNCTIONS: dict[str, Callable[..., object]] = {
    "under": under,
    "lowerAscii": lambda text: str.translate(text, _LOWER),
    **CLOCK_FUNCTIONS,
}
FUNCTIONS = {
    *("size", "contains", "startsWith", "endsWith", "matches", "type", "dyn"),
    *("int", "uint", "double", "string", "bytes", "timestamp", "duration"),
    *ADDED_FUNCTIONS,
}
TYPE_NAMES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type"}
