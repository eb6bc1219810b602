"""The body of `POST /keys`. An agent writes it, so its size and its cost are bounded."""

from datetime import timedelta
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from gateway.clock import parse_duration
from gateway.core.patterns import parse_pattern
from gateway.errors import OperatorError
from gateway.logs import CREDENTIAL
from gateway.policy.rules import check_rule

MAX_BODY_BYTES = 16 * 1024

_MAX_PATTERNS = 50
_MAX_PATTERN_CHARACTERS = 2000  # of all together
_MAX_LIFETIME = timedelta(days=1)
_EXAMPLE = '{"name": "researcher", "allow": ["github/list_*"], "expires": "10m"}'


class SubKeyRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """What an agent asks for. An unknown field is refused, since it may be a misspelt `when`."""

    allow: Annotated[list[str], Meta(min_length=1, max_length=_MAX_PATTERNS)]
    name: Annotated[str, Meta(min_length=1, max_length=64)] | None = None
    when: str | None = None
    expires: Annotated[str, Meta(max_length=20)] | None = None

    @property
    def lifetime(self) -> timedelta:
        return parse_duration("1h" if self.expires is None else self.expires)


def parse_request(body: Any) -> SubKeyRequest:
    """Return the request, or raise an OperatorError that tells the agent what to mend."""
    try:
        request = msgspec.convert(body, SubKeyRequest)
    except msgspec.ValidationError as error:
        raise OperatorError(f"{str(error)[:200]}. Send, for example: {_EXAMPLE}") from None
    if CREDENTIAL.search(" ".join([*request.allow, request.name or "", request.when or ""])):
        raise OperatorError("A sub-key's name and scope are stored, so they cannot hold a key.")
    if not (request.name or "").isprintable():
        raise OperatorError('"name" must be one line of text.')
    if not timedelta() < request.lifetime <= _MAX_LIFETIME:
        raise OperatorError('"expires" must be from 1s to 1d.')
    if sum(map(len, request.allow)) > _MAX_PATTERN_CHARACTERS:
        raise OperatorError(f'"allow" may hold {_MAX_PATTERN_CHARACTERS} characters in all.')
    for pattern in request.allow:
        parse_pattern(pattern)
    if request.when is not None:
        check_rule(request.when, untrusted=True)
    return request
