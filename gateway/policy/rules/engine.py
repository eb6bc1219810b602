"""The CEL library, imported on first use, and the functions that the gateway adds to it."""

import logging
import string
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

from gateway.policy.rules import regex, times
from gateway.policy.rules.paths import under

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_BOOLEANS: dict[object, bool] = {
    **dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True),
    **dict.fromkeys(("0", "f", "F", "false", "FALSE", "False"), False),
}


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


# A name with an underscore is for translated rules only. Its first word is the function that it
# serves, which an error names.
ADDED_FUNCTIONS: dict[str, Callable[..., object]] = {
    "under": under,
    "lowerAscii": lambda text: str.translate(text, _LOWER),
    "bool": lambda value: value if isinstance(value, bool) else _BOOLEANS[value],
    **times.CLOCK_FUNCTIONS,
    "matches_re2": regex.matches,
    "size_of_string": len,
    "int_of_timestamp": times.unix_seconds,
    "string_of_bytes": bytes.decode,
    "string_of_timestamp": times.utc_timestamp,
    "string_of_duration": times.duration_in_seconds,
    "timestamp_text": times.utc_timestamp,
    "duration_text": times.exact_duration,
}
