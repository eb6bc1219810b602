"""Which keys count as spellings of one name."""

import sys

import pytest

from gateway.folding import fold


def test_a_character_folds_as_each_of_its_other_cases_does():
    for character in map(chr, range(1, min(sys.maxunicode, 0x1FFFF))):
        cases = {character.lower(), character.upper(), character.title(), character.casefold()}
        if cases != {character}:
            assert set(map(fold, cases)) == {fold(character)}, ascii(character)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("tas\N{KELVIN SIGN}", "task"),
        ("ta\N{LATIN SMALL LETTER LONG S}k", "task"),
        ("ur\N{LATIN SMALL LETTER DOTLESS I}", "uri"),
        ("ur\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "uri"),
        ("\N{LATIN SMALL LIGATURE FI}le", "file"),
        ("ADDREẞ", "address"),
        ("AÇÃO", "ação"),
        ("Path\0" + "x" * 5000, "path"),
    ],
    ids=lambda text: ascii(text[:10]),
)
def test_spellings_of_one_name(key, name):
    assert fold(key) == fold(name)


@pytest.mark.parametrize("key", ["paths", "path ", "p_ath", "páth", "\0path"])
def test_other_names(key):
    assert fold(key) != fold("path")
