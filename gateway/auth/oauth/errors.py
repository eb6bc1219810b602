"""The errors that OAuth defines."""

from typing import Literal

ErrorCode = Literal[
    "access_denied",
    "invalid_client",
    "invalid_client_metadata",
    "invalid_grant",
    "invalid_redirect_uri",
    "invalid_request",
    "invalid_target",
    "temporarily_unavailable",
    "unsupported_grant_type",
    "unsupported_response_type",
]


class OAuthError(Exception):
    """A refused OAuth request. The description is shown to the caller, and repeats no input."""

    def __init__(self, code: ErrorCode, description: str, status: int = 400) -> None:
        super().__init__(description)
        self.code = code
        self.description = description
        self.status = status

    def as_fields(self) -> dict[str, str]:
        return {"error": self.code, "error_description": self.description}


def too_many(what: str) -> OAuthError:
    return OAuthError("temporarily_unavailable", f"Too many {what}. Try again shortly.", 429)
