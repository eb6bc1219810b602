"""Reading a policy file's tables. Reading goes on after a mistake, to report them all at once."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, TypeVar, get_args

from gateway import jsontext
from gateway.admin.explain import parse_arguments
from gateway.admin.policy_file.model import Entries, Entry, LimitKey, PolicyTest, key_of
from gateway.admin.policy_file.quoting import dotted
from gateway.admin.policy_file.source import Finding, Source
from gateway.auth.agents import check_name, check_profile_field
from gateway.config.load import KeyPath
from gateway.core.grant import Effect, Grant
from gateway.core.patterns import parse_pattern
from gateway.errors import OperatorError, did_you_mean
from gateway.jsontext import JsonObject
from gateway.limits.store import parse_rate
from gateway.storage.subjects import ROLE_PREFIX, role_of

T = TypeVar("T")

_EFFECTS: tuple[Effect, ...] = get_args(Effect)
_ROLE_KEYS = ("grants", "limits")
_AGENT_KEYS = ("description", "owner", "disabled", "roles", *_ROLE_KEYS)
_TEST_KEYS = ("agent", "call", "args", "now", "expect")
_PREFIXED_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}:\S(.{0,500}\S)?")
_GRANT = '{ allow = "crm/*" }'
_LIMIT = '{ rate = "100/minute", on = "*" }'


@dataclass(slots=True)
class PolicyFile:
    """The parts of a file that could be read, and the mistakes in the others."""

    source: Source
    entries: Entries = field(default_factory=dict)
    tests: list[PolicyTest] = field(default_factory=list)
    mistakes: list[Finding] = field(default_factory=list)
    # The key at which a subject has each of its grants, limits and roles.
    keys: dict[tuple[str, Grant | LimitKey | str], KeyPath] = field(default_factory=dict)


def read_policy_file(source: Source, nesting: int) -> PolicyFile:
    """Read a file. What depends on the stored policy, and rules, are left to `plan`."""
    file = PolicyFile(source)
    root = _Table(source.parse(), (), file.mistakes)
    root.allow_only(("roles", "agents", "tests"))
    for section, prefix, check in (
        ("roles", ROLE_PREFIX, check_name),
        ("agents", "", _check_agent),
    ):
        tables = root.table(section, f"Write [{section}.NAME].")
        for name in tables.values:
            table = tables.table(name, f"Write [{dotted((section, name[:80]))}].")
            try:
                check(name)
            except OperatorError as error:
                table.refuse(str(error))
            else:
                file.entries[prefix + name] = _read_entry(file, prefix + name, table)
    for table in root.tables("tests", "Begin each test with [[tests]]."):
        if test := _read_test(table, nesting):
            file.tests.append(test)
    return file


@dataclass(frozen=True, slots=True)
class _Table:
    """A table whose getters record a mistake, and return nothing, for a wrong value."""

    values: dict[str, Any]
    key: KeyPath
    mistakes: list[Finding]

    def refuse(self, text: str, *inner: str | int) -> None:
        self.mistakes.append(Finding((*self.key, *inner), text))

    def allow_only(self, known: Collection[str], *, is_named: bool = False) -> bool:
        unknown = [name for name in self.values if name not in known]
        for name in unknown:
            hint = did_you_mean(name.lower(), known)
            if is_named and not hint and isinstance(self.values[name], dict):
                whole = dotted((self.key[0], f"{self.key[1]}.{name[:80]}"))
                hint = f" Quote a name that has a dot in it: [{whole}]"
            self.refuse(
                f"Unknown key.{hint or ' The keys here are: ' + ', '.join(known) + '.'}", name
            )
        return not unknown

    def get(self, name: str, convert: Callable[[Any], T]) -> T | None:
        try:
            return convert(self.values[name]) if name in self.values else None
        except OperatorError as error:
            self.refuse(str(error), name)
            return None

    def text(self, name: str, convert: Callable[[str], T]) -> T | None:
        return self.get(name, lambda value: convert(_text(value)))

    def table(self, name: str, hint: str) -> "_Table":
        values = self.get(name, partial(_of_type, dict, f"It must be a table. {hint}"))
        return _Table(values or {}, (*self.key, name), self.mistakes)

    def items(self, name: str, kind: type[T], hint: str) -> Iterator[tuple[KeyPath, T]]:
        values = self.get(name, partial(_of_type, list, f"It must be an array. {hint}"))
        for index, value in enumerate(values or ()):
            if isinstance(value, kind):
                yield (*self.key, name, index), value
            else:
                self.refuse(
                    f"It must be a {'table' if kind is dict else 'text'}. {hint}", name, index
                )

    def tables(self, name: str, hint: str) -> Iterator["_Table"]:
        return (_Table(one, key, self.mistakes) for key, one in self.items(name, dict, hint))


def _read_entry(file: PolicyFile, subject: str, table: _Table) -> Entry:
    entry, is_agent = Entry(), role_of(subject) is None
    table.allow_only(_AGENT_KEYS if is_agent else _ROLE_KEYS, is_named=True)
    for item in table.tables("grants", f"Write grants = [{_GRANT}]"):
        if (grant := _read_grant(item)) and (subject, grant) not in file.keys:
            entry.grants.append(grant)
            file.keys[subject, grant] = item.key
    for item in table.tables("limits", f"Write limits = [{_LIMIT}]"):
        if item.allow_only(("rate", "on")) and "rate" not in item.values:
            item.refuse(f"It needs a rate, as in {_LIMIT}.")
        rate, pattern = item.text("rate", parse_rate), item.text("on", parse_pattern)
        if rate and (pattern or "on" not in item.values):
            limit = LimitKey(str(pattern or "*"), rate[1])
            if entry.limits.setdefault(limit, rate[0]) != rate[0]:
                item.refuse(f"{limit.pattern} already has a limit by the {rate[1]}. Keep one.")
            file.keys.setdefault((subject, limit), item.key)
    if is_agent:
        for key, role in table.items("roles", str, 'Write roles = ["support"]'):
            entry.roles.add(role)
            file.keys.setdefault((subject, role), key)
        entry.description = (
            table.text("description", partial(check_profile_field, "description")) or None
        )
        entry.owner = table.text("owner", partial(check_profile_field, "owner")) or None
        is_boolean = partial(_of_type, bool, "It must be true or false, with no quotes.")
        entry.disabled = bool(table.get("disabled", is_boolean))
    return entry


def _read_grant(table: _Table) -> Grant | None:
    effects = [effect for effect in _EFFECTS if effect in table.values]
    if table.allow_only((*_EFFECTS, "when")) and not effects:
        table.refuse(f"It needs allow, approval or deny, as in {_GRANT}.")
    if len(effects) > 1:
        table.refuse(f"It has both {effects[0]} and {effects[1]}. Write a grant for each.")
    rule = table.text("when", str)
    pattern = table.text(effects[0], parse_pattern) if effects else None
    return Grant(pattern, effects[0], rule) if pattern else None


def _read_test(table: _Table, nesting: int) -> PolicyTest | None:
    missing = [name for name in ("agent", "call", "expect") if name not in table.values]
    if table.allow_only(_TEST_KEYS) and missing:
        table.refuse(f"A test needs agent, call and expect. Add {' and '.join(missing)}.")
    agent, call = table.text("agent", str), table.text("call", _call)
    arguments = table.get("args", partial(_arguments, nesting))
    now, expect = table.get("now", _instant), table.text("expect", _effect)
    if agent is None or call is None or expect is None:
        return None
    return PolicyTest(table.key, None if agent == "-" else agent, *call, arguments, now, expect)


def _check_agent(name: str) -> None:
    """Accept an ordinary name, or an identity's such as `run:NAME`, which export also writes."""
    if role := role_of(name):
        raise OperatorError(f"A role is written as [{dotted(key_of(ROLE_PREFIX + role[:80]))}].")
    if not (_PREFIXED_NAME.fullmatch(name) and name.isprintable()):
        check_name(name)


def _of_type(kind: type[T], message: str, value: object) -> T:
    if not isinstance(value, kind):
        raise OperatorError(message)
    return value


def _text(value: object) -> str:
    text = _of_type(str, "It must be one text, in quotes.", value)
    if "\0" in text:
        raise OperatorError("It must not hold a NUL character.")
    return text


def _call(text: str) -> tuple[str, str]:
    category, _, tool = text.partition("/")
    if not category or not tool or "*" in text or text != text.strip():
        raise OperatorError(f"{text[:80]!r} does not name one tool. Write category/tool.")
    return category, tool


def _effect(text: str) -> Effect:
    for effect in _EFFECTS:
        if effect == text:
            return effect
    raise OperatorError(
        f"It must be allow, approval or deny.{did_you_mean(text.lower(), _EFFECTS)}"
    )


def _instant(value: object) -> datetime:
    if not isinstance(value, datetime) or value.tzinfo is None or not 1 < value.year < 9999:
        raise OperatorError("Write a time with its offset and no quotes: 2030-01-31T09:00:00Z")
    return value


def _arguments(nesting: int, value: object) -> JsonObject:
    """Accept a table, or JSON in a text, since TOML has no null."""
    if not isinstance(value, dict | str):
        raise OperatorError("It must be a table, such as { amount = 500 }.")
    try:
        text = value if isinstance(value, str) else jsontext.encode_text(value)
    except TypeError:
        raise OperatorError("It has nan or inf, which is not JSON.") from None
    except RecursionError:
        raise OperatorError("It is nested too deeply.") from None
    return parse_arguments(text, nesting, "It")
