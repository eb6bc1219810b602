"""The check for public addresses, as a function. Nothing here connects to anything."""

from ipaddress import ip_address

import pytest

from gateway.http_client.addresses import is_public

NOT_PUBLIC = """0.0.0.0 127.0.0.1 10.1.2.3 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 224.0.0.1
255.255.255.255 :: ::1 fd00::1 fe80::1%eth0 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1
64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1:: 2001::1"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_internal_address_is_not_public_in_any_form(address):
    assert not is_public(ip_address(address))


@pytest.mark.parametrize("address", ["11.0.0.1", "2600::1", "::ffff:11.0.0.1", "64:ff9b::11.0.0.1"])
def test_a_global_address_is_public(address):
    assert is_public(ip_address(address))
