"""Checking `[sign_in]` and `[issuers]` for what their schema cannot see."""

from gateway.auth.federation.documents import ProviderError, read_document
from gateway.auth.federation.key_set import NO_USABLE_KEY, parse_keys
from gateway.config.federation import SIGN_IN, SignInSection
from gateway.config.load import setting_error
from gateway.config.models import Settings
from gateway.errors import OperatorError
from gateway.policy.rules import check_match_rule, named_claims

_GOOGLE = "https://accounts.google.com"
_GITHUB_ACTIONS = "https://token.actions.githubusercontent.com"
_GITHUB_IDS = frozenset({"repository_id", "repository_owner_id"})


def check_providers(settings: Settings) -> None:
    """Refuse a rule that could never be evaluated, and a `jwks_file` with no key."""
    for name, section in settings.providers.items():
        table = ("sign_in",) if name == SIGN_IN else ("issuers", name)
        for index, rule in enumerate(section.match):
            try:
                check_match_rule(rule.when)
            except OperatorError as error:
                key = (*table, "match", index, "when")
                raise setting_error(settings.file, key, str(error)) from None
    for name, issuer in settings.issuers.items():
        try:
            file = issuer.jwks_file
            if file and not parse_keys(read_document(settings.file.parent / file)):
                raise ProviderError(NO_USABLE_KEY)
        except ProviderError as error:
            key = ("issuers", name, "jwks_file")
            raise setting_error(settings.file, key, f"{error}.") from None


def rule_warnings(settings: Settings) -> list[str]:
    return [*_google_warnings(settings.sign_in), *_github_warnings(settings)]


def _google_warnings(section: SignInSection | None) -> list[str]:
    if section is None or section.issuer != _GOOGLE:
        return []
    return [
        f"Match rule {number} of [sign_in] names neither hd nor sub. Anyone can have a Google "
        "account, even with an address in your domain. Only hd shows that you manage it."
        for number, rule in enumerate(section.match, 1)
        if not named_claims(rule.when) & {"hd", "sub"}
    ]


def _github_warnings(settings: Settings) -> list[str]:
    return [
        f"Match rule {number} of [issuers.{name}] names neither repository_id nor "
        "repository_owner_id. Any repository on GitHub can get a token for this audience, "
        "and the names of repositories and owners can pass to others."
        for name, section in settings.issuers.items()
        for number, rule in enumerate(section.match, 1)
        if section.issuer.startswith(_GITHUB_ACTIONS) and not named_claims(rule.when) & _GITHUB_IDS
    ]
