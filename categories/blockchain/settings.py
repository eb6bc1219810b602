"""The keys under [categories.blockchain]."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, SecretStr, field_validator


class Settings(BaseModel):
    """The node's URL and timeout."""

    rpc_url: SecretStr = SecretStr("")
    rpc_timeout: Annotated[float, Field(gt=0, le=3600)] = 10

    @field_validator("rpc_url")
    @classmethod
    def _check_url(cls, secret: SecretStr) -> SecretStr:
        url = secret.get_secret_value().strip()
        if url and not _is_http(url):
            raise ValueError("should be an http:// or https:// URL, such as http://127.0.0.1:8545")
        return SecretStr(url)


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:  # its message would repeat part of the URL
        return False
