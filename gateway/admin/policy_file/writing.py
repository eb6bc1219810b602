"""Writing a policy in a stable order, with the tests and comments of the file that it replaces."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from gateway.admin.policy_file.model import Entries, Entry, LimitKey, grant_order, key_of
from gateway.admin.policy_file.quoting import dotted, quote
from gateway.admin.policy_file.reading import PolicyFile
from gateway.config.load import KeyPath
from gateway.core.grant import Grant
from gateway.storage.subjects import role_of

# What a comment is about: a subject, and one of its keys, grants or limits, or None for its table.
_Topic = tuple[str, str | Grant | LimitKey | None]


@dataclass(slots=True)
class _Kept:
    """What is carried over from the earlier file."""

    head: list[str] = field(default_factory=list)
    tail: list[str] = field(default_factory=list)
    above: dict[_Topic, list[str]] = field(default_factory=lambda: defaultdict(list))
    beside: dict[_Topic, str] = field(default_factory=dict)

    def lines(self, topic: _Topic, line: str, indent: str = "") -> Iterator[str]:
        """Yield a line with its comments, which are then no longer waiting to be written."""
        yield from (indent + comment for comment in self.above.pop(topic, ()))
        yield f"{indent}{line}  {self.beside.pop(topic, '')}".rstrip(" ")


def write_policy(entries: Entries, earlier: PolicyFile | None = None) -> tuple[str, list[str]]:
    """Return the text, and the earlier comments that were left out with what they were about."""
    kept = _keep(earlier) if earlier else _Kept()
    subjects = sorted(entries, key=lambda subject: (role_of(subject) is None, subject))
    tables = [list(_table(subject, entries[subject], kept)) for subject in subjects]
    blocks = ("\n".join(lines).strip("\n") for lines in (kept.head, *tables, kept.tail))
    left_out = [*(one for some in kept.above.values() for one in some), *kept.beside.values()]
    return "\n".join(f"{block}\n" for block in blocks if block), left_out


def grant_text(grant: Grant) -> str:
    rule = "" if grant.condition is None else f", when = {quote(grant.condition)}"
    return f"{{ {grant.effect} = {quote(str(grant.pattern))}{rule} }}"


def _table(subject: str, entry: Entry, kept: _Kept) -> Iterator[str]:
    yield from kept.lines((subject, None), f"[{dotted(key_of(subject))}]")
    values = {
        "description": entry.description and quote(entry.description),
        "owner": entry.owner and quote(entry.owner),
        "disabled": entry.disabled and "true",
        "roles": entry.roles and f"[{', '.join(map(quote, sorted(entry.roles)))}]",
    }
    for name, value in values.items():
        if value:
            yield from kept.lines((subject, name), f"{name} = {value}")
    arrays: dict[str, list[tuple[Grant | LimitKey, str]]] = {
        "grants": [(grant, grant_text(grant)) for grant in sorted(entry.grants, key=grant_order)],
        "limits": [
            (limit, f'{{ rate = "{calls}/{limit.period}", on = {quote(limit.pattern)} }}')
            for limit, calls in sorted(entry.limits.items())
        ],
    }
    for name, items in arrays.items():
        if items:
            yield from kept.lines((subject, name), f"{name} = [")
            for item, text in items:
                yield from kept.lines((subject, item), f"{text},", "  ")
            yield "]"


def _keep(file: PolicyFile) -> _Kept:
    """Keep the tests as they were typed, and give each other comment to what it is beside."""
    layout, lines = file.source.layout, file.source.text.replace("\r\n", "\n").split("\n")
    kept, topics = _Kept(), _topics_by_line(file)
    topic_lines = sorted(topics)
    # The file's own heading ends at the last blank line before its first statement.
    start = layout.statements[0].first_line if layout.statements else len(lines) + 1
    done = max((n for n in range(1, start) if not lines[n - 1].strip()), default=0)
    kept.head, has_header, waiting = lines[:done], False, []
    for statement in layout.statements:
        has_header |= statement.is_header
        span, done = range(done + 1, statement.last_line + 1), statement.last_line
        if statement.key[0] == "tests":
            # `tests = [...]` must stay above every table.
            (kept.tail if has_header else kept.head).extend(lines[number - 1] for number in span)
            continue
        for number in filter(layout.comments.__contains__, span):
            index = bisect_left(topic_lines, number)
            if statement.first_line < number and (
                index == len(topic_lines) or topic_lines[index] > statement.last_line
            ):
                index -= 1  # after an array's last item
            if not 0 <= index < len(topic_lines):
                waiting.append(layout.comments[number])
            elif topic_lines[index] == number and topics[number] not in kept.beside:
                kept.beside[topics[number]] = layout.comments[number]
            else:
                kept.above[topics[topic_lines[index]]].append(layout.comments[number])
    kept.tail += [*waiting, *lines[done:]]
    return kept


def _topics_by_line(file: PolicyFile) -> dict[int, _Topic]:
    """Return the outermost thing that begins on each line, among those that export writes."""
    topics: dict[KeyPath, _Topic] = {
        key: topic for topic, key in file.keys.items() if not isinstance(topic[1], str)
    }
    subjects = {key_of(subject): subject for subject in file.entries}
    found: dict[int, _Topic] = {}
    for key, line in file.source.layout.lines.items():
        if (subject := subjects.get(key[:2])) is not None:
            own = subject, str(key[2]) if len(key) > 2 else None
            found.setdefault(line, topics.get(key[:4], own))
    return found
