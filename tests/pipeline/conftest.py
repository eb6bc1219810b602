import pytest


@pytest.fixture
def in_process(new_gateway, monkeypatch):
    """Make a gateway's folder and database, for a runtime that the test opens in this process."""

    def make(config=""):
        gateway = new_gateway(config, start=False)
        for name in ("GATEWAY_DATA_DIR", "GATEWAY_DATABASE_URL"):
            monkeypatch.setenv(name, gateway.env[name])
        return gateway

    return make
