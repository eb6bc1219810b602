"""The specification's rules for `x-mcp-header`, compared with the official SDK."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared.inbound import find_invalid_x_mcp_header

from gateway.protocol.errors import Refusal
from gateway.protocol.modern import decode_header_value
from gateway.protocol.param_headers import check_headers, headers_for, read_annotations

PATHS = {"Mcp-Param-V": ("outer", "v")}


def marked(name="V", kind="string"):
    return {"type": kind, "x-mcp-header": name}


def having(**properties):
    return {"properties": properties}


def arguments(value):
    return {"outer": {"v": value}}


def test_a_chain_of_properties_leads_to_a_header():
    assert read_annotations(having(outer=having(v=marked()))) == PATHS


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"x-mcp-header": {"type": "string"}}},
        {"$defs": {"x-mcp-header": {}}},
        {"default": marked(), "examples": [marked()], "x-vendor": marked()},
        True,
    ],
)
def test_a_lookalike_of_an_annotation_is_ignored(schema):
    assert read_annotations(schema) == {}


@pytest.mark.parametrize(
    "schema",
    [
        *(having(a=marked(name)) for name in ("", "a b", "a:b", "a\n", "é", 1, None)),
        *(having(a=marked(kind=kind)) for kind in ("number", "object", "array", None, ["string"])),
        having(a=marked("v"), b=having(c=marked("V"))),
        marked(),
        having(a={"items": having(b=marked())}),
        {"anyOf": [having(a=marked())]},
        {"then": having(a=marked())},
        {"$defs": {"default": marked()}},
        {"patternProperties": {"a": marked()}},
    ],
)
def test_an_annotation_that_breaks_a_rule_invalidates_the_schema(schema):
    assert read_annotations(schema) is None


def test_each_byte_is_allowed_in_a_name_only_if_http_allows_it():
    allowed = [chr(n) for n in range(256) if read_annotations(having(a=marked(f"a{chr(n)}")))]
    assert "".join(c for c in allowed if not (c.isascii() and c.isalnum())) == "!#$%&'*+-.^_`|~"
    assert len(allowed) == 15 + 62


def nested(inner):
    named = st.dictionaries(st.sampled_from(["a", "default", "properties"]), inner, max_size=2)
    return st.one_of(
        named.map(lambda members: {"properties": members}),
        st.dictionaries(st.sampled_from(["properties", "$defs"]), named, max_size=2),
        st.dictionaries(st.sampled_from(["items", "not", "default", "x-own"]), inner, max_size=1),
        st.lists(inner, max_size=2).map(lambda choices: {"oneOf": choices}),
    )


LEAVES = st.builds(
    marked, st.sampled_from("aAb "), st.sampled_from(["string", "integer", "number"])
)


@given(st.recursive(LEAVES, nested, max_leaves=4))
def test_any_schema_is_valid_exactly_when_the_sdk_accepts_it(schema):
    whole = having(top=schema)
    assert (read_annotations(whole) is None) == (find_invalid_x_mcp_header(whole) is not None)


@pytest.mark.parametrize(
    ("value", "header"),
    [
        ("us-west1", "us-west1"),
        ("", ""),
        (" a", "=?base64?IGE=?="),
        ("a\nb", "=?base64?YQpi?="),
        ("=?base64??=", "=?base64?PT9iYXNlNjQ/Pz0=?="),
        (-7, "-7"),
        (42.0, "42"),
        (True, "true"),
        (None, None),
    ],
)
def test_how_a_value_is_written(value, header):
    assert headers_for(PATHS, arguments(value)).get("Mcp-Param-V") == header


def assert_round_trip(text):
    header = headers_for(PATHS, arguments(text))["Mcp-Param-V"]
    assert all(" " <= character <= "~" for character in header)
    assert header == header.strip()
    assert decode_header_value(header) == text
    check_headers(PATHS, arguments(text), {"mcp-param-v": header})
    with pytest.raises(Refusal):
        check_headers(PATHS, arguments(text + "x"), {"mcp-param-v": header})


def test_each_byte_survives_in_a_value():
    for character in map(chr, range(256)):
        assert_round_trip(character)
        assert_round_trip(f"a{character}b")


@given(st.lists(st.text() | st.sampled_from(["=?base64?", "?=", "=", " "])).map("".join))
def test_any_text_survives_in_a_value(text):
    assert_round_trip(text)


def test_numbers_are_compared_as_numbers():
    check_headers(PATHS, arguments(42), {"mcp-param-v": "42.0"})


@pytest.mark.parametrize(
    ("value", "header"),
    [
        ("a", None),
        (None, "a"),
        ("a", "A"),
        ("é", "é"),
        ("a", "=?base64?YQ?="),
        ("42", "42.0"),
        (True, "1"),
    ],
)
def test_a_header_that_differs_is_refused(value, header):
    with pytest.raises(Refusal, match="Header mismatch"):
        check_headers(PATHS, arguments(value), {} if header is None else {"mcp-param-v": header})
