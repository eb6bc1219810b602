"""The settings of a gateway in a test."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gateway.config.load import parse_toml, read_text, settings_from
from gateway.config.models import Settings

# Calls in process are fast enough to reach this limit by accident.
_DEFAULTS = {"limits": {"anonymous_requests_per_second": 1_000_000}}
# No person answers a test, so none is waited for or notified.
_FORCED = {"approvals": {"wait_seconds": 0, "webhook_url": None, "webhook_secret": None}}


def build_settings(file: Path | None, overrides: Mapping[str, Any]) -> Settings:
    table = parse_toml(read_text(file), file) if file else {}
    merged = _merge(_merge(_merge(_DEFAULTS, table), overrides), _FORCED)
    return settings_from(merged, file or Path("settings"))  # the name that errors show


def _merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        is_table = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge(base[key], value) if is_table else value
    return merged
