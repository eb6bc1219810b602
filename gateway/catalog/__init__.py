"""Which categories exist, and reloading them when the TOML file changes."""

from gateway.catalog.catalog import Catalog, open_catalog

__all__ = ["Catalog", "open_catalog"]
