"""The part of a passage that shows why it was found."""

import re

from categories.context.index import Term
from categories.context.words import words_of

_LENGTH = 320
_LEAD = 60
# Text with no spaces in it is taken in short runs.
_PIECE = re.compile(r"\S{1,40}")


def snippet(passage: str, weights: dict[Term, float]) -> str:
    text = " ".join(passage.split())
    if len(text) <= _LENGTH:
        return text
    start = max(0, min(_best_offset(text, weights) - _LEAD, len(text) - _LENGTH))
    end = start + _LENGTH
    if start:
        start = text.find(" ", start - 1, start + _LEAD) + 1 or start
    if end < len(text):
        end = max(text.rfind(" ", end - _LEAD, end + 1), 0) or end
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))


def _best_offset(text: str, weights: dict[Term, float]) -> int:
    """Return the start of the window that matches the most of the query."""
    needles = {term.needle: weight for term, weight in weights.items()}
    hits = []
    for piece in _PIECE.finditer(text):
        words = f" {' '.join(words_of(piece[0]))} "
        hits += [(piece.start(), needle) for needle in needles if needle in words]

    def score(start: int) -> float:
        near = {needle for offset, needle in hits if start <= offset < start + _LENGTH - 2 * _LEAD}
        return sum(weight for needle, weight in needles.items() if needle in near)

    return max(dict.fromkeys(offset for offset, _ in hits), key=score, default=0)
