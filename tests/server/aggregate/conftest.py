import pytest

from tests.support.upstreams import Upstreams


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        yield upstreams
