"""Parsers on input that nobody thought of. Each gives a value or its own error, and no other."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st

from gateway import jsontext
from gateway.backends.mcp.transports.decoding import messages_in
from gateway.core.patterns import parse_pattern
from gateway.errors import OperatorError
from gateway.protocol import envelope
from gateway.protocol.errors import Refusal

PIECES = [
    *(bytes([byte]) for byte in b'{}[],:"\\ -.e01\0\xff'),
    *(b'"id":', b'"method":"m"', b'"result":', b"null", b"NaN", b"1e999", b"9" * 5000, b"[" * 2000),
    *(b'"\\ud800"', b'"\\u0000"', b"\\u", b'"\xc3', b"\xef\xbb\xbf", b"0.1234567890123456789"),
]
bodies = st.builds(
    lambda start, pieces, end: start + b"".join(pieces) + end,
    st.sampled_from([b"", b'{"jsonrpc":"2.0","id":', b'{"jsonrpc":"2.0","id":1,"result":']),
    st.lists(st.sampled_from(PIECES), max_size=6),
    st.sampled_from([b"", b"}", b',"method":"m"}']),
)
globs = st.text("ab*?", min_size=1, max_size=5)


@given(bodies)
def test_a_callers_body_is_read_as_python_reads_it_or_refused_with_an_answer(body):
    try:
        envelope.count_values(body, 1000, 128)
        payload = envelope.parse_body(body, 128)
        assert json.loads(jsontext.encode(payload)) == json.loads(body)
        envelope.read_message(payload)
    except Refusal:
        jsontext.encode(envelope.error_message(envelope.id_of(envelope.parse_partial(body)), {}))


@given(bodies)
def test_whatever_is_read_from_a_server_can_be_passed_on(text):
    for message in messages_in(text):
        assert jsontext.decode(jsontext.encode(message)) == message


@given(st.text("ab*?/[]!^-\\ \0é", max_size=10), st.text("ab[]\\\n", max_size=4))
def test_any_text_is_a_pattern_or_a_clear_error(text, tool):
    try:
        pattern = parse_pattern(text)
    except OperatorError:
        return
    assert str(pattern) == text
    assert pattern.reaches("a") or not pattern.matches("a", tool)


@given(globs, globs, st.text("ab", min_size=1, max_size=5))
def test_globs_match_and_cover_as_they_read(wide, narrow, tool):
    def fits(glob):
        return bool(re.fullmatch(glob.replace("?", ".").replace("*", ".*"), tool))

    assert parse_pattern(f"c/{wide}").matches("c", tool) == fits(wide)
    if parse_pattern(f"c/{wide}").covers(parse_pattern(f"c/{narrow}")):
        assert fits(wide) or not fits(narrow)
