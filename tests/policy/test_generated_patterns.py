"""Grant patterns on generated input."""

import re

from hypothesis import given
from hypothesis import strategies as st

from gateway.core.patterns import parse_pattern
from gateway.errors import OperatorError

globs = st.text("ab*?", min_size=1, max_size=5)


@given(st.text("ab*?/[]!^-\\ \0é", max_size=10), st.text("ab[]\\\n", max_size=4))
def test_any_text_is_a_pattern_or_a_clear_error(text, tool):
    try:
        pattern = parse_pattern(text)
    except OperatorError:
        return
    assert str(pattern) == text
    assert pattern.matches_category("a") or not pattern.matches("a", tool)


@given(globs, globs, st.text("ab", min_size=1, max_size=5))
def test_globs_match_and_cover_as_they_read(wide, narrow, tool):
    def matches(glob):
        return bool(re.fullmatch(glob.replace("?", ".").replace("*", ".*"), tool))

    assert parse_pattern(f"c/{wide}").matches("c", tool) == matches(wide)
    if parse_pattern(f"c/{wide}").covers(parse_pattern(f"c/{narrow}")):
        assert matches(wide) or not matches(narrow)
