"""What to write in CEL in place of other languages' spellings."""

import unicodedata

from gateway.policy.rules.tokens import Token

_SPELLINGS = {
    "==": ("=", "===", "is", "eq", "equals"),
    "!=": ("!==", "<>", "ne", "\N{NOT EQUAL TO}"),
    "<=": ("=<", "\N{LESS-THAN OR EQUAL TO}"),
    ">=": ("=>", "\N{GREATER-THAN OR EQUAL TO}"),
    "&&": ("and", "&"),
    "||": ("or", "|"),
    "!": ("not",),
    "-": ("\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}"),
    "//": ("#",),
    "in": ("in",),
    "true": ("true",),
    "false": ("false",),
    "null": ("null", "none", "nil", "undefined"),
    "size": ("len", "length", "count"),
    "string": ("str", "tostring"),
    "double": ("float", "number"),
    "exists": ("any", "some"),
    "all": ("every",),
    "contains": ("includes",),
    "lowerAscii": ("lower", "tolowercase", "tolower"),
    "matches": ("match", "test"),
}
_CEL_SPELLING = {other: ours for ours, others in _SPELLINGS.items() for other in others}
_METHODS = {"=~": "matches", "like": "matches"} | {
    name.lower(): name for name in ("contains", "startsWith", "endsWith", "matches")
}
_ADVICE = {
    **dict.fromkeys("\"'", "This text has no closing quote on its line."),
    **dict.fromkeys(
        "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb",
        "Write straight quotes, \" or ', for curly ones.",
    ),
    "`": 'Write text in quotes, and an unusual name as args["a-b"].',
    "$": "Write an argument as args.name.",
    ";": "Join conditions with && or ||.",
    "if": "Write a choice as condition ? a : b.",
    "for": "Write a loop as args.items.all(item, condition).",
}


def respelling(word: str) -> str | None:
    """Say how CEL writes this word or operator, if it writes it differently."""
    ours = _CEL_SPELLING.get(word.lower(), word)
    return None if ours == word else f"Write {ours} for {word}."


def syntax_hint(previous: Token | None, token: Token, following: Token) -> str | None:
    """Say what was probably meant, given the token at which parsing failed and its neighbours."""
    word, before = token.text.lower(), previous.text.lower() if previous else ""
    if word in ("not", "!") and following.text.lower() == "in":
        return "Write !(a in b) for a not in b."
    if (word, following.text.lower()) == ("is", "not"):
        return "Write != for is not."
    if before == "." and token.kind in ("name", "number"):
        return f'Write ["{token.text}"] for .{token.text}.'
    if token.kind == "number" and word.startswith(".") and word[1:].isdigit():
        return f"Write [{word[1:]}] for {word}."
    if word == "?" and before in (".", "["):
        return "Test for an optional argument with has(args.name)."
    if previous and before == "not":
        return respelling(previous.text)
    if word in _METHODS:
        return f'Write it as a method: args.name.{_METHODS[word]}("text").'
    return respelling(token.text) or _ADVICE.get(word) or _character_hint(token)


def _character_hint(token: Token) -> str | None:
    if token.kind != "symbol" or (token.text.isascii() and token.text.isprintable()):
        return None
    name = f"U+{ord(token.text):04X} {unicodedata.name(token.text, '')}".strip()
    if token.text.isalpha():
        return f'{name} is allowed only in quotes. Write such a name as args["name"].'
    return f"{name} is allowed only in quotes. Delete it, or type a plain space."
