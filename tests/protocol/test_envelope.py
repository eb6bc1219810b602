"""Message parsers on generated input. Each returns a value or raises its own error."""

import json

from hypothesis import given
from hypothesis import strategies as st

from gateway import jsontext
from gateway.backends.mcp.transports.decoding import decode_messages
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


@given(bodies)
def test_a_body_is_parsed_as_the_json_module_parses_it_or_refused(body):
    try:
        envelope.count_values(body, 1000, 128)
        payload = envelope.parse_body(body, 128)
        assert json.loads(jsontext.encode(payload)) == json.loads(body)
        envelope.read_message(payload)
    except Refusal:
        jsontext.encode(envelope.error_message(envelope.id_of(envelope.parse_partial(body)), {}))


@given(bodies)
def test_whatever_is_parsed_from_an_upstream_can_be_encoded_again(text):
    for message in decode_messages(text):
        assert jsontext.decode(jsontext.encode(message)) == message
