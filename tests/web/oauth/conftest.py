import pytest

from tests.support.oauth import OAuthClient


@pytest.fixture
def gateway(oauth_replicas):
    return oauth_replicas[0]


@pytest.fixture
def other(oauth_replicas):
    return oauth_replicas[1]


@pytest.fixture
def client(gateway, other):
    return OAuthClient(gateway, via=other)


@pytest.fixture(scope="module")
def agent(oauth_replicas):
    """For tests that leave it as it is."""
    return oauth_replicas[0].agent("vault", "run")
