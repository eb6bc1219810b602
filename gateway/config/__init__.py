"""Settings: paths, addresses and secrets come from the environment, and the rest from TOML."""

from gateway.config.load import load_settings
from gateway.config.models import Settings

__all__ = ["Settings", "load_settings"]
