"""The `[sign_in]` and `[issuers]` settings, and their match rules."""

import sys
import tomllib

import pytest

from gateway.auth.federation.match import match_claims
from gateway.auth.federation.validation import check_providers, rule_warnings
from gateway.config.federation import is_secure_url
from gateway.config.load import settings_from
from gateway.config.summary import summarize
from gateway.errors import OperatorError
from tests.support.system import run_checked

SIGN_IN = """
public_url = "https://gateway.example.com"
[sign_in]
issuer = "https://login.example.com"
client_id = "gateway"
client_secret = "hunter2hunter2"
[[sign_in.match]]
when = '"engineering" in claims.groups'
roles = ["engineer", "staff"]
admin = "approver"
[[sign_in.match]]
when = 'claims["https://example.com/level"] > 2'
roles = ["staff", "lead"]
admin = "full"
"""
ISSUER = """
[issuers.ci]
issuer = "https://token.actions.githubusercontent.com"
audience = "https://gateway.example.com"
[[issuers.ci.match]]
when = 'claims.repository_id == "4711"'
"""
RULE = 'claims.repository_id == "4711"'


@pytest.fixture
def load(tmp_path):
    def checked(text):
        settings = settings_from(tomllib.loads(text), tmp_path / "gateway.toml")
        check_providers(settings)
        return settings

    (tmp_path / "empty.json").write_text('{"keys": []}')
    return checked


def test_the_roles_of_all_rules_that_hold_apply(load):
    section = load(SIGN_IN).sign_in
    engineer = {"groups": ["engineering"], "unread": 2**80}
    one = match_claims(section, engineer)
    assert (one.roles, one.admin_levels, one.failure) == (("engineer", "staff"), {"approver"}, None)
    both = match_claims(section, engineer | {"https://example.com/level": 3})
    assert (both.roles, both.admin_levels) == (("engineer", "lead", "staff"), {"approver", "full"})


@pytest.mark.parametrize(
    ("claims", "why"),
    [
        ({"groups": ["sales"], "https://example.com/level": 1}, "no match rule holds"),
        ({}, "rule 1 could not be evaluated, as 'groups' is absent"),
        ({"groups": "not-engineering"}, "rule 1 could not be evaluated, as a value is null or of"),
        ({"_claim_names": {"groups": "src1"}}, "too many, so match on app roles"),
    ],
)
def test_the_operator_learns_why_no_rule_holds(load, claims, why):
    match = match_claims(load(SIGN_IN).sign_in, claims)
    assert (match.roles, match.admin_levels) == ((), set())
    assert why in match.failure


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        *[
            ("issuers.ci", f"issuers.{n}", "reserved")
            for n in ("run", "role", "User", "admin", "cli")
        ],
        ("issuers.ci", 'issuers."a:b"', "an issuer's name is"),
        ("audience", "# audience", "issuers.ci.audience"),
        ("audience", "audiance", "Did you mean 'audience'"),
        ("https://token", "http://token", "should be an https:// URL"),
        ('content.com"', 'content.com/.well-known/openid-configuration"', "no /.well-known/"),
        ("audience", 'jwks_file = "absent.json"\naudience', "jwks_file: .* cannot be read"),
        ("audience", 'jwks_file = "empty.json"\naudience', "jwks_file: its JWKS has no RSA"),
        ("audience", 'jwks_file = "a"\njwks_url = "https://a"\naudience', "only one of"),
        ("[[issuers.ci.match]]\nwhen", "# when", "at least one"),
        ("[[issuers.ci.match]]", "[issuers.ci.match]", "double brackets"),
        ("when", 'admin = "full"\nwhen', r"match\.0\.admin: unknown key"),
        ("when", 'role = ["a"]\nwhen', "Did you mean 'roles'"),
        ("==", "=", r"issuers\.ci\.match\.0\.when: The rule is not valid CEL"),
        ("claims.", "", "write claims.repository_id"),
        ("claims.", "args.", "a match rule sees only claims"),
        (RULE, '"yes"', "must give true or false"),
        ("[issuers.ci]", ISSUER.replace(".ci", ".cd") + "[issuers.ci]", "the same issuer"),
    ],
)
def test_a_mistake_is_refused_when_the_file_loads(load, old, new, message):
    with pytest.raises(OperatorError, match=message):
        load(ISSUER.replace(old, new))


@pytest.mark.parametrize(
    ("rule", "warns"),
    [
        (RULE, False),
        ('claims["repository_owner_id"] in ["1", "2"]', False),
        ('claims.repository == "acme/repository_id"', True),
        ("has(claims.repository_id)", True),
    ],
)
def test_a_github_rule_should_name_an_id(load, rule, warns):
    assert len(rule_warnings(load(ISSUER.replace(RULE, rule)))) == warns


def test_plain_http_is_only_for_loopback():
    assert all(map(is_secure_url, ["https://a.example", "http://localhost:1", "http://[::1]/"]))
    insecure = ["http://a.example", "http://127.0.0.1.example", "https://u:p@a", "https://a/\n"]
    assert not any(map(is_secure_url, [*insecure, "file:///keys", "https://[", ""]))


def test_the_record_of_settings_shows_rules_and_hides_the_secret():
    shown = str(summarize(tomllib.loads(SIGN_IN + ISSUER)).shown)
    assert "hunter2" not in shown
    assert RULE in shown
    assert "engineer" in shown


def test_pyjwt_is_not_imported_until_a_provider_is_configured():
    program = "import sys, gateway.asgi, gateway.runtime, gateway.web.app; print(*sys.modules)"
    loaded = run_checked(sys.executable, "-c", program).split()
    assert "gateway.auth.federation.registry" in loaded
    assert "jwt" not in loaded
