"""Cutting a document into passages. Joined again, they are the document."""

import re

MAX_PASSAGE_LENGTH = 1200
_MIN_PASSAGE_LENGTH = 200

_HEADING = re.compile(r"\n(?=#{1,6} )")
# Where else to cut, best first: after a paragraph, a sentence, a line, a word.
_BREAKS = [re.compile(p) for p in (r"\n[ \t]*\n", r"[.!?]\s|。", r"\n", r"\s")]


def split_passages(text: str) -> list[str]:
    passages, start = [], 0
    while start < len(text):
        end = _end_of_passage(text, start)
        passages.append(text[start:end])
        start = end
    return passages


def _end_of_passage(text: str, start: int) -> int:
    earliest, latest = start + _MIN_PASSAGE_LENGTH, start + MAX_PASSAGE_LENGTH
    if heading := _HEADING.search(text, earliest, latest):
        return heading.end()
    if latest >= len(text):
        return len(text)
    for pattern in _BREAKS:
        if ends := [found.end() for found in pattern.finditer(text, earliest, latest)]:
            return ends[-1]
    return latest
