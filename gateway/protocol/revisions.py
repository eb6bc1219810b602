"""The protocol revisions served. They are dates, so they compare as strings."""

MODERN = "2026-07-28"
NEWEST_LEGACY = "2025-11-25"
OLDEST = "2024-11-05"
LEGACY = (NEWEST_LEGACY, "2025-06-18", "2025-03-26", OLDEST)
SUPPORTED = (MODERN, *LEGACY)

# What the specification tells a server to assume of a request that names no revision.
ASSUMED = "2025-03-26"

META_PREFIX = "io.modelcontextprotocol/"
META_VERSION = META_PREFIX + "protocolVersion"
META_CAPABILITIES = META_PREFIX + "clientCapabilities"
META_CLIENT = META_PREFIX + "clientInfo"
META_SERVER = META_PREFIX + "serverInfo"
META_LOG_LEVEL = META_PREFIX + "logLevel"
META_SUBSCRIPTION = META_PREFIX + "subscriptionId"


def negotiate(requested: object) -> str:
    """Return the revision that `initialize` answers with."""
    if requested is None:
        return OLDEST
    return requested if isinstance(requested, str) and requested in LEGACY else NEWEST_LEGACY


def reports_bad_arguments_as_result(revision: str) -> bool:
    """Return whether a schema violation is a tool result, which lets the model try again."""
    return revision >= NEWEST_LEGACY


def if_supported(revision: str | None) -> str | None:
    """Return the revision if the gateway serves it, and None otherwise."""
    return revision if revision in SUPPORTED else None


def has_sessions(revision: str | None) -> bool:
    """Return whether a request may belong to a session. One that names no revision may."""
    return revision != MODERN
