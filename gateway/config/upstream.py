"""The schema of an `[upstreams.<name>]` table."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from gateway.config.section import Count, Seconds, Section


def _check_url(url: str) -> str:
    if "${" in url:  # variables are not expanded in a disabled table
        return url
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("should be a URL such as https://example.com/mcp")
    return url


def _check_header_value(value: str) -> str:
    if not value.strip().isprintable():
        raise ValueError("a header's value cannot hold a line break or a control character")
    return value.strip()


HeaderName = Annotated[str, Field(pattern=r"^[!#$%&'*+.^_`|~0-9A-Za-z-]+$")]
ProcessString = Annotated[str, Field(pattern=r"^[^\x00]*$", coerce_numbers_to_str=True)]
Validation = Literal["lenient", "strict", "off"]


class UpstreamSection(Section):
    """The settings of one upstream MCP server."""

    url: Annotated[str, AfterValidator(_check_url)] | None = Field(default=None, repr=False)
    headers: dict[HeaderName, Annotated[str, AfterValidator(_check_header_value)]] = Field(
        default={}, repr=False
    )
    transport: Literal["http", "sse"] | None = None

    command: Annotated[ProcessString, Field(min_length=1)] | None = None
    args: tuple[ProcessString, ...] = Field(default=(), repr=False)
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], ProcessString] = Field(
        default={}, repr=False
    )
    cwd: ProcessString | None = None

    enabled: bool = True
    public: bool = False
    listed: bool = True
    description: str = ""
    timeout: Seconds | None = None
    max_timeout: Seconds | None = None
    roots: bool = False
    isolation: Literal["agent", "shared"] = "agent"
    on_change: Literal["follow", "hold"] = "follow"
    # The alias is the name in the file. Pydantic's models have a `validate` method.
    validation: Validation = Field(default="lenient", alias="validate")
    send_agent_name: bool = False
    warm: bool = False
    max_sessions: Count | None = None
    idle_seconds: Seconds = 900
    max_calls: Count = 2048
    max_answer_bytes: Count = 32 * 1024 * 1024

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("give either a url or a command")
        kind, other_keys = "url", {"args", "env", "cwd"}
        if self.command:
            kind, other_keys = "command", {"headers", "transport"}
        if misplaced := other_keys & self.model_fields_set:
            raise ValueError(f"{min(misplaced)} does not go with a {kind}")
        if self.max_timeout and self.timeout and self.max_timeout < self.timeout:
            raise ValueError("max_timeout cannot be less than timeout")
        if self.roots and self.isolation == "shared":
            raise ValueError("with shared isolation, one agent's roots would apply to all")
        return self

    @property
    def session_limit(self) -> int:
        """The default is lower for child processes, which cost far more than HTTP sessions."""
        return self.max_sessions or (32 if self.command else 1024)
