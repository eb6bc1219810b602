"""Splitting, folding and reading text."""

import codecs
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from categories.context.files import Unreadable, read_text
from categories.context.index import Term
from categories.context.snippets import snippet
from categories.context.splitting import MAX_PASSAGE_LENGTH, split_passages
from categories.context.words import words_of

TEXT = "Reunião: “preço” de 5 €.\n"
PIECES = st.sampled_from(["\n", "\n\n", "\n# Title\n", "A sentence. " * 30, "x" * 700, " "])


@given(st.lists(PIECES, max_size=30).map("".join))
def test_passages_are_short_and_lose_nothing(text):
    passages = split_passages(text)
    assert "".join(passages) == text
    assert all(0 < len(passage) <= MAX_PASSAGE_LENGTH for passage in passages)


def test_passages_start_at_headings_and_end_with_paragraphs():
    paragraph = "Some words here. " * 30 + "\n\n"
    sections = [f"# One\n\n{paragraph}", f"## Two\n\n{paragraph * 2}", paragraph]
    assert split_passages("".join(sections)) == sections


@given(st.text())
def test_words_hold_only_letters_and_digits(text):
    assert all(word.isalnum() for word in words_of(text))


def test_colour_codes_in_a_saved_log_are_no_part_of_a_word():
    assert words_of("\x1b[1;31mError\x1b[0m: disk") == ["error", "disk"]


def test_a_snippet_is_where_most_of_the_query_is():
    text = "alpha " + "filler " * 80 + "Alpha, then béta. " + "filler " * 80
    shown = snippet(text, {Term("alpha", True): 1, Term("bet", True): 1})
    assert "Alpha, then béta." in shown
    assert shown.startswith("…filler ")
    assert shown.endswith(" filler…")


@pytest.mark.parametrize(
    "raw",
    [
        *(TEXT.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    ],
)
def test_files_are_read_as_people_save_them(tmp_path, raw):
    (tmp_path / "a.txt").write_bytes(raw)
    assert read_text(tmp_path / "a.txt")[0] == TEXT


@pytest.mark.parametrize(
    "raw", [b"\x89PNG\r\n\x1a\n\0\0", b"%PDF-1.7\n", TEXT.encode("utf-16")[:-1], b"\x81\x8d"]
)
def test_what_is_not_text_is_refused(tmp_path, raw):
    (tmp_path / "a.txt").write_bytes(raw)
    with pytest.raises(Unreadable, match="not text"):
        read_text(tmp_path / "a.txt")


def test_a_pipe_or_a_huge_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.txt")
    with pytest.raises(Unreadable, match="not a regular file"):
        read_text(tmp_path / "pipe.txt")
    (tmp_path / "huge.txt").write_bytes(b"x" * 17 * 2**20)
    with pytest.raises(Unreadable, match="larger than 16 MiB"):
        read_text(tmp_path / "huge.txt")
