import json
from pathlib import Path

import pytest

from tests.support import UNLIMITED

SHOP = json.dumps(str(Path(__file__).with_name("shop.py")))


@pytest.fixture(scope="module")
def gateway(gateways, dialect):
    """The same tools twice: public as `shop`, and private as `backroom`."""
    config = f"""
        [categories.shop]
        path = {SHOP}
        [categories.backroom]
        path = {SHOP}
        public = false
    """
    return gateways(UNLIMITED + config, dialect=dialect)
