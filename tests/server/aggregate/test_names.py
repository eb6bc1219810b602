"""The names and URI templates of /mcp."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.server.aggregate.names import (
    aggregate_name,
    matches_template,
    original_name,
    split_name,
)


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        ("read_file", "files__read_file"),
        ("_a__b-", "files___a__b-"),
        ("x" * 57, "files__" + "x" * 57),
        (
            "read.file",
            "files__read_file--dd32cdf5",
        ),  # clients keep it: it may never change
    ],
)
def test_a_name_is_a_function_of_category_and_tool(original, expected):
    assert aggregate_name("files", original) == expected


@given(st.sampled_from(["a", "a_b", "c" * 40]), st.sets(st.text() | st.text("a_.", min_size=60)))
def test_names_are_valid_and_reversible(category, originals):
    originals |= {
        split_name(aggregate_name(category, original))[1] for original in originals
    }  # lookalikes
    for original in originals:
        name = aggregate_name(category, original)
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
        assert split_name(name)[0] == category
        assert original_name(name, sorted(originals)) == original


@pytest.mark.parametrize(
    ("template", "uri", "matches"),
    [
        ("x://a", "x://a", True),
        ("x://a", "x://ab", False),
        ("x://{id}", "x://7", True),
        ("x://{id}", "y://7", False),
        ("x://{id}", "x://7/8", False),
        ("x://{+path}.md", "x://a/b.md.md", True),
        ("x://{a}/of/{b}{?q}", "x://1/of/2?q=3", True),
        ("x://{a}/of/{b}", "x://1/to/2", False),
        ("x://" + "{+a}a" * 50 + "b", "x://" + "a" * 5000, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_which_uris_match_a_template(template, uri, matches):
    assert matches_template(template, uri) == matches
