"""The `[sign_in]` and `[issuers.<name>]` tables, which name the trusted identity providers."""

import ipaddress
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gateway.config.section import Section

AdminLevel = Literal["full", "read_only", "approver"]

SIGN_IN = "user"  # the name of the `[sign_in]` provider, which begins each person's agent name
_RESERVED_NAMES = ("run", "role", "admin", "cli", SIGN_IN)


def is_secure_url(url: str) -> bool:
    """Whether a URL is HTTPS, or HTTP that does not leave this machine."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.username is not None or not re.fullmatch(r"[!-~]+", url):
            return False
        if parts.scheme != "http":
            return parts.scheme == "https"
        return parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname).is_loopback
    except ValueError:
        return False


def _check_url(url: str) -> str:
    if not is_secure_url(url):
        raise ValueError("should be an https:// URL with no password, or http:// on loopback")
    return url


def _check_discoverable(issuer: str) -> str:
    if not is_secure_url(issuer) or re.search(r"[?#]|/\.well-known/", issuer):
        raise ValueError(
            "issuer should be an https:// URL exactly as in the tokens' iss claim, "
            "with no query and no /.well-known/ part"
        )
    return issuer


def _check_issuer_name(name: str) -> str:
    if name.lower() in _RESERVED_NAMES:
        raise ValueError(f"the names {', '.join(_RESERVED_NAMES)} are reserved")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}", name):
        raise ValueError("an issuer's name is up to 32 letters, digits, _ and -")
    return name


def _check_rules(rules: object) -> object:
    if isinstance(rules, dict):
        raise ValueError("write each rule's header in double brackets, as [[...match]]")
    if rules in ([], ()):
        raise ValueError("needs at least one [[...match]] rule, or nobody could get in")
    return rules


IssuerName = Annotated[str, AfterValidator(_check_issuer_name)]
_Text = Annotated[str, Field(min_length=1)]
_RULES = BeforeValidator(_check_rules)


class MatchRule(Section):
    """A `match` table: a CEL rule over the claims, and the roles of those for whom it holds."""

    when: str
    roles: tuple[_Text, ...] = ()


class SignInRule(MatchRule):
    """A `[[sign_in.match]]` table, which can also open the console."""

    admin: AdminLevel | None = None


class SignInSection(Section):
    """The `[sign_in]` table: the OpenID Connect provider at which people sign in."""

    issuer: Annotated[str, AfterValidator(_check_discoverable)]
    client_id: _Text
    client_secret: _Text | None = Field(default=None, repr=False)
    scopes: tuple[_Text, ...] | None = None
    subject_claim: _Text = "sub"
    name_claim: _Text | None = None
    match: Annotated[tuple[SignInRule, ...], _RULES] = Field(default=(), validate_default=True)

    @property
    def audience(self) -> str:
        """The audience of its ID tokens."""
        return self.client_id


class IssuerSection(Section):
    """An `[issuers.<name>]` table: an issuer whose JWTs are accepted as bearer tokens."""

    issuer: _Text
    audience: _Text
    jwks_url: Annotated[str, AfterValidator(_check_url)] | None = Field(default=None, repr=False)
    jwks_file: _Text | None = None
    subject_claim: _Text = "sub"
    match: Annotated[tuple[MatchRule, ...], _RULES] = Field(default=(), validate_default=True)

    @model_validator(mode="after")
    def _check_key_source(self) -> Self:
        if self.jwks_url and self.jwks_file:
            raise ValueError("give only one of jwks_url and jwks_file")
        if not self.jwks_url and not self.jwks_file:
            _check_discoverable(self.issuer)
        return self


ProviderSection = SignInSection | IssuerSection


def check_distinct_issuers(issuers: dict[str, IssuerSection]) -> dict[str, IssuerSection]:
    """A token's `iss` must select one table."""
    names: dict[str, str] = {}
    for name, section in issuers.items():
        if (first := names.setdefault(section.issuer, name)) != name:
            raise ValueError(f"{first} and {name} have the same issuer. Join their match rules")
    return issuers
