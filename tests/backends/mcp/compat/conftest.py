import json

import pytest

from tests.backends.mcp.compat.clients import SECRET
from tests.conftest import gateway_factory
from tests.support import UNLIMITED
from tests.support.sdk_server import serving


@pytest.fixture(scope="session")
def config():
    """`legacy`, `modern` and `both` take roots. `rootless-*` have the default settings."""
    with serving("tests.backends.mcp.compat.dual_era_server") as base_url:
        tables = [UNLIMITED]
        for era in ("legacy", "modern", "both"):
            url = f"url = {json.dumps(f'{base_url}/{era}')}"
            tables.append(f"[upstreams.{era}]\n{url}\nroots = true")
            tables.append(f"[upstreams.rootless-{era}]\n{url}")
            tables.append(f"[upstreams.brief-{era}]\n{url}\nidle_seconds = 0.5")
        yield "\n".join(tables) + "\n"


@pytest.fixture(scope="session")
def gateway(request, tmp_path_factory, config):
    with gateway_factory(request, tmp_path_factory) as make:
        gateway = make(config, env={"GATEWAY_SECRET": SECRET})
        yield gateway
        assert "Traceback" not in gateway.output


@pytest.fixture(scope="session")
def replica(gateway):
    other = gateway.replica()
    yield other
    assert "Traceback" not in other.output


@pytest.fixture(scope="session")
def key(gateway):
    return gateway.agent("*").key


@pytest.fixture(params=["legacy", "modern"], ids="{} client".format)
def era(request):
    return request.param


@pytest.fixture(params=["legacy", "modern"], ids="{} server".format)
def upstream(request):
    return request.param
