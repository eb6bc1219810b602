"""The rule function `matches`, which takes RE2's syntax, as CEL specifies.

It runs on Rust's `regex` crate. There `\\w`, `\\d`, `\\s` and `\\b` cover all of Unicode, and `[`,
`&&`, `--` and `~~` are operators inside a class. In RE2 they are ASCII, and plain characters.
"""

import re
from functools import lru_cache

from pydantic_core import SchemaValidator, core_schema

_PERL_CLASSES = {"d": "0-9", "s": r"\t\n\f\r\x20", "w": "0-9A-Za-z_"}
# RE2 has no \u or \U, but rules that release 0.1.0 stored may.
_CODE_POINT = r"x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|0[0-7]{0,2}|[1-7][0-7]{1,2}"
_ESCAPE = rf"\\(?:[pPxuU]\{{[^}}]*\}}|[pP].|{_CODE_POINT}|.)"
_NAMED_CLASS = r"\[:\^?[a-z]+:\]|\\[dDsSwW]|\\[pP](?:\{[^}]*\}|.)"
_CHARACTER = rf"(?:{_ESCAPE}|[^\]\\])"
# A `]` that comes first is a member.
_MEMBERS = rf"(?:\](?:-{_CHARACTER})?)?+(?:{_NAMED_CLASS}|{_CHARACTER}(?:-{_CHARACTER})?)*+"
_CLASS_MEMBER = re.compile(rf"({_NAMED_CLASS})|({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)
_PART = re.compile(
    rf"""\\Q(?P<quoted>.*?)(?:\\E|\Z)
    | \[(?P<negated>\^?+)(?P<members>{_MEMBERS})\]
    | (?P<escape>{_ESCAPE})
    | (?P<brace>\{{(?![0-9]+(?:,[0-9]*)?\}}))""",
    re.VERBOSE | re.DOTALL,
)


def matches(text: object, pattern: str) -> bool:
    if not isinstance(text, str):
        raise TypeError("matches takes text")
    return _compile(pattern).isinstance_python(text)


@lru_cache(maxsize=512)
def _compile(pattern: str) -> SchemaValidator:
    """The CEL library would compile it again for each item of a loop, which can take seconds."""
    rewritten = _PART.sub(_part, pattern)
    return SchemaValidator(core_schema.str_schema(pattern=rewritten, regex_engine="rust-regex"))


def _part(match: re.Match[str]) -> str:
    if match["escape"] in (r"\b", r"\B"):
        return f"(?-u:{match[0]})"
    if match["escape"]:
        return _escape(match[0])
    if match["members"] is not None:
        return f"[{match['negated']}{_CLASS_MEMBER.sub(_class_member, match['members'])}]"
    return "".join(map(_literal, match["brace"] or match["quoted"]))


def _class_member(match: re.Match[str]) -> str:
    if match[1]:
        return _escape(match[1]) if match[1].startswith("\\") else match[1]
    ends = filter(None, match.group(2, 3))
    return "-".join(_escape(end) if len(end) > 1 else _literal(end) for end in ends)


def _escape(escape: str) -> str:
    rest = escape[1:]
    if members := _PERL_CLASSES.get(rest.lower()):
        return f"[^{members}]" if rest.isupper() else f"[{members}]"
    if re.fullmatch("0[0-7]*|[0-7]{2,3}", rest):
        return _literal(chr(int(rest, 8)))
    if rest[:3] in ("p{^", "P{^"):
        return f"\\{rest[0].swapcase()}{{{rest[3:]}"
    return _literal(rest) if rest in ("<", ">") else escape


def _literal(character: str) -> str:
    return f"\\x{{{ord(character):x}}}"
