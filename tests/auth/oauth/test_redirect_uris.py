import pytest

from gateway.auth.oauth.errors import OAuthError
from gateway.auth.oauth.redirect_uris import check_redirect_uri, choose_redirect_uri


@pytest.mark.parametrize(
    "uri",
    [
        "javascript:alert(1)",
        "javascript://a/%0aalert(1)",
        "JavaScript://a/",
        "data:/text/html,x",
        "file:///etc/passwd",
        "x-safari-https://bad.example/",
        "http://example.com/callback",
        "http://localhost.example.com/",
        "http://localhost@example.com/",
        "https://good.example@bad.example/",
        "https://bad.example\\.good.example/",
        "https:/bad.example",
        "https://g%6fod.example/",
        "https://gоod.example/",  # noqa: RUF001 - a Cyrillic letter
        "https://a.example/#fragment",
        "https://a.example/\n",
        "https://[/",
        "/callback",
    ],
)
def test_an_unsafe_or_ambiguous_uri_is_refused(uri):
    with pytest.raises(OAuthError):
        check_redirect_uri(uri)


@pytest.mark.parametrize(
    ("registered", "requested", "matches"),
    [
        ("http://localhost/cb", "http://localhost:5000/cb", True),
        ("http://127.0.0.1:33418", "http://127.0.0.1:5000/", True),
        ("http://[::1]/cb", "http://[::1]:5000/cb", True),
        ("com.example.app:/cb", "com.example.app:/cb", True),
        ("http://localhost/cb", "http://localhost:5000/other", False),
        ("http://localhost/cb", "http://localhost/cb?more", False),
        ("http://localhost/cb", "http://127.0.0.1/cb", False),
        ("https://a.example/cb", "https://a.example:444/cb", False),
        ("cursor://localhost/cb", "cursor://localhost:1/cb", False),
        ("javascript:/x", "javascript:/x", False),
    ],
)
def test_only_a_loopback_port_may_differ(registered, requested, matches):
    if matches:
        assert choose_redirect_uri([registered], requested) == requested
    else:
        with pytest.raises(OAuthError):
            choose_redirect_uri([registered], requested)
