"""Text as the index sees it: words with no case, accents or punctuation."""

import re
import unicodedata

_MAX_WORD_LENGTH = 64
# Unicode does not split these into a letter and an accent.
_PLAIN = dict(zip("øłđðħ\u0131", "olddhi", strict=True)) | {"æ": "ae", "œ": "oe"}
# Thai, Lao, Myanmar, Khmer, Japanese and Chinese leave no space between words.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ZERO_WIDTH_SPACE = "\u200b"


class _Folding(dict[int, str]):
    """A table for `str.translate` that fills itself."""

    def __missing__(self, code: int) -> str:
        decomposed = unicodedata.normalize("NFKD", chr(code))
        folded = "".join(map(_fold, unicodedata.normalize("NFKD", decomposed.casefold())))
        if unicodedata.category(chr(code)).startswith("S"):
            folded = " "  # or the trade mark sign would add "tm" to the word before it
        if code <= 0xFFFF:  # which bounds the table
            self[code] = folded
        return folded


def _fold(character: str) -> str:
    kind = unicodedata.category(character)
    if kind.startswith("M") or (kind == "Cf" and character != _ZERO_WIDTH_SPACE):
        return ""
    if not character.isalnum():
        return " "
    return f" {character} " if _UNSPACED.match(character) else _PLAIN.get(character, character)


_FOLDING = _Folding()


def words_of(text: str) -> list[str]:
    """Return the words, which hold only letters and digits and so are safe in any query."""
    folded = _COLOUR_CODE.sub("", text).translate(_FOLDING)
    return [word[:_MAX_WORD_LENGTH] for word in folded.split()]
