"""Decoding users' text files."""

import codecs

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from categories.context.files import Unreadable, read_text
from gateway.commands import decode_text

TEXT = "Reunião: “preço” de 5 €.\r\n"


@pytest.fixture
def read_document(tmp_path):
    """Read bytes as `gateway context add` reads a file."""

    def read(raw):
        (file := tmp_path / "notes.txt").write_bytes(raw)
        return read_text(file)

    return read


@pytest.mark.parametrize(
    ("raw", "name"),
    [
        *((TEXT.encode(name), name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        (codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), "utf-16"),
        (codecs.BOM_UTF32_BE + TEXT.encode("utf-32-be"), "utf-32"),
    ],
)
def test_unicode_is_read_and_named(raw, name, read_document):
    assert decode_text(raw) == read_document(raw) == (TEXT, name)


@given(st.text().filter(lambda text: not text.startswith("\ufeff") and "\0" not in text[:2]))
@example("€")
@example('<meta charset="windows-1252">é')
@example("\x1b[1;31mError\x1b[0m: disk\n")
@example("GIF89a is a format.")
def test_valid_utf_8_is_never_read_as_anything_else(text):
    assert decode_text(text.encode())[0] == text


@pytest.mark.parametrize("padding", [0, 200_000])
def test_windows_1252_is_read_only_where_it_is_allowed(padding, read_document):
    text = "plain\n" * padding + TEXT
    assert read_document(text.encode("cp1252")) == (text, "windows-1252")
    with pytest.raises(UnicodeError):
        decode_text(text.encode("cp1252"))


@pytest.mark.parametrize(
    "text", ["\x1b[1;31mErro\x1b[0m: não há espaço\n", "Reunião\r\n\x1a", "GIF89a é um formato."]
)
def test_windows_1252_that_resembles_a_binary_file_is_read(text, read_document):
    assert read_document(text.encode("cp1252")) == (text, "windows-1252")
    with pytest.raises(UnicodeError):
        decode_text(text.encode("cp1252"))


@pytest.mark.parametrize("raw", [b"", b"plain\n"])
def test_ascii_is_reported_as_utf_8(raw, read_document):
    assert read_document(raw) == (raw.decode(), "utf-8")


@pytest.mark.parametrize("raw", [TEXT.encode("utf-8-sig") + b"\xe9.", TEXT.encode("utf-16")[:-1]])
def test_a_damaged_file_with_a_byte_order_mark_is_refused(raw, read_document):
    with pytest.raises(UnicodeError):
        decode_text(raw)
    with pytest.raises(Unreadable, match="not text in a known encoding"):
        read_document(raw)
