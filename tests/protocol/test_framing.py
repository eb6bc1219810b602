"""Lines and server-sent events come out the same however their bytes are cut up."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.protocol.splitting import Line, LineSplitter, TooLong
from gateway.protocol.sse import Event, EventParser, frame

BOM = b"\xef\xbb\xbf"
CUTS = st.lists(st.integers(0, 120), max_size=12)


def texts_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=40).map(b"".join)


def ways_to_split(text, cuts=()):
    """Whole, byte by byte, and at the given places, which may repeat."""
    edges = [0, *sorted(cuts), len(text)]
    at_cuts = [text[start:end] for start, end in pairwise(edges)]
    return [[text], [bytes([byte]) for byte in text], at_cuts]


def fed(reader, chunks):
    return [found for chunk in chunks for found in reader.feed(chunk)]


def message(data):
    return Event("message", data)


@pytest.mark.parametrize(
    ("text", "lines", "unfinished"),
    [
        (b"", [], b""),
        (b"a\n\nb\r\nc", [Line(b"a"), Line(b""), Line(b"b\r")], b"c"),
        (b"1234\n1234", [Line(b"1234")], b"1234"),
        (b"a\n123456789\nb\n", [Line(b"a"), Line(b"1234", too_long=True), Line(b"b")], b""),
        (b"123456789", [Line(b"1234", too_long=True)], b""),
    ],
)
def test_lines(text, lines, unfinished):
    for chunks in ways_to_split(text):
        splitter = LineSplitter(4)
        assert fed(splitter, chunks) == lines
        assert splitter.take_unfinished() == unfinished


@given(texts_of(b"a", b"bcd", b"\n", b"\r", b"\xff"), CUTS, st.integers(1, 8))
def test_any_lines(text, cuts, max_bytes):
    expected = [Line(line[:max_bytes], len(line) > max_bytes) for line in text.split(b"\n")]
    for chunks in ways_to_split(text + b"\n", cuts):
        assert fed(LineSplitter(max_bytes), chunks) == expected


@pytest.mark.parametrize(
    ("text", "events"),
    [
        (b"data: a\n\ndata: b\r\n\r\ndata: c\r\r", [message(b"a"), message(b"b"), message(b"c")]),
        (b"data:a\r\ndata:  b\ndata\n\n", [message(b"a\n b\n")]),
        (
            b"event: endpoint\ndata: /a:b\n\ndata: c\n\n",
            [Event("endpoint", b"/a:b"), message(b"c")],
        ),
        (b": comment\n\nevent: none\n\nodd: 1\ndata: a\n\ndata: unfinished\n", [message(b"a")]),
        (BOM + b"data: a\n\n" + BOM + b"data: b\n\n", [message(b"a")]),
        (frame({"t": "a\r\n\u2028"}), [message('{"t":"a\\r\\n\u2028"}'.encode())]),
    ],
)
def test_events(text, events):
    for chunks in ways_to_split(text):
        assert fed(EventParser(100), chunks) == events


@pytest.mark.parametrize(
    ("text", "last_id", "retry_seconds"),
    [
        (b"id: 1\nretry: 1500\n\ndata: a\n\n", "1", 1.5),
        (b"id: 1\n\nid: 2\ndata: unfinished", "1", None),
        (b"id: 1\n\nid: a\x00\nretry: -1\nretry: soon\n\n", "1", None),
        (b"id: 1\n\nid\n\n", None, None),
    ],
)
def test_where_a_stream_is_resumed(text, last_id, retry_seconds):
    for chunks in ways_to_split(text):
        parser = EventParser(100)
        fed(parser, chunks)
        resumed = parser.resumed()
        assert resumed.feed(b"data: b\n\n") == [message(b"b")]
        assert (resumed.last_id, resumed.retry_seconds) == (last_id, retry_seconds)


@pytest.mark.parametrize("text", [b"data: " + b"x" * 100, b":" * 101, b"data\n" * 30])
def test_the_limit_is_on_one_event(text):
    for chunks in ways_to_split(text):
        parser = EventParser(100)
        assert len(parser.feed(b"data: a\n\n" * 100)) == 100
        with pytest.raises(TooLong):
            fed(parser, chunks)


def events_in(text):
    """The standard's rules, for a stream that is all there."""
    events, name, data = [], b"", []
    for line in re.split(rb"\r\n|\r|\n", text.removeprefix(BOM))[:-1]:
        field, value = re.fullmatch(rb"([^:]*):? ?(.*)", line).groups()
        if not line:
            if data:
                events.append(Event(name.decode(errors="replace") or "message", b"\n".join(data)))
            name, data = b"", []
        elif field == b"data":
            data.append(value)
        elif field == b"event":
            name = value
    return events


@given(
    texts_of(
        b"\ndata:", b"\revent: ", b"data", b"id:", b":", b" ", b"\n", b"\n\n", b"\r", b"\xff", BOM
    ),
    CUTS,
)
def test_any_events(text, cuts):
    for chunks in ways_to_split(text, cuts):
        assert fed(EventParser(1000), chunks) == events_in(text)
