"""Working out what the policy would be after applying a file. This does no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gateway.admin.policy_file.changes import Changes, compare
from gateway.admin.policy_file.model import Entries, is_ordinary_agent, key_of
from gateway.admin.policy_file.quoting import dotted
from gateway.admin.policy_file.reading import PolicyFile
from gateway.admin.policy_file.source import Finding, PolicyFileError
from gateway.errors import OperatorError, did_you_mean
from gateway.policy.rules import check_rule
from gateway.storage.subjects import ROLE_PREFIX, role_of

_MAX_SUGGESTIONS = 50  # each compares a name with all the others


@dataclass(frozen=True, slots=True)
class Plan:
    """The policy before and after applying a file, and the changes between them."""

    before: Entries
    after: Entries
    changes: Changes


def make_plan(file: PolicyFile, stored: Entries, *, prune: bool) -> Plan:
    """Return the plan, or raise PolicyFileError with all of the file's mistakes."""
    after = (_pruned(stored, file) if prune else stored) | file.entries
    mistakes = [*file.mistakes, *_rule_mistakes(file, stored), *_unknown_names(file, stored, after)]
    if prune and not mistakes:
        mistakes += _prune_mistakes(file, stored, after)
    if mistakes:
        raise PolicyFileError(file.source.describe(mistakes))
    return Plan(stored, after, compare(stored, after))


def _pruned(stored: Entries, file: PolicyFile) -> Entries:
    """Drop every role, and disable every ordinary agent. The file's own are laid over this."""
    named_roles = set(map(role_of, file.entries))
    return {
        subject: replace(entry, disabled=True, roles=entry.roles & named_roles)
        if is_ordinary_agent(subject)
        else entry
        for subject, entry in stored.items()
        if role_of(subject) is None
    }


def _rule_mistakes(file: PolicyFile, stored: Entries) -> Iterator[Finding]:
    """Check new rules only, since an earlier release may have stored one that is now refused."""
    problems: dict[str, str | None] = {}
    for subject, entry in file.entries.items():
        had = set(stored[subject].grants) if subject in stored else ()
        for grant in entry.grants:
            if (rule := grant.condition) is not None and grant not in had:
                if rule not in problems:
                    problems[rule] = _rule_problem(rule)
                if problem := problems[rule]:
                    yield Finding((*file.keys[subject, grant], "when"), problem)


def _rule_problem(rule: str) -> str | None:
    try:
        check_rule(rule)
    except OperatorError as error:
        return str(error)
    return None


def _unknown_names(file: PolicyFile, stored: Entries, after: Entries) -> Iterator[Finding]:
    references = [
        (file.keys[agent, role], ROLE_PREFIX + role)
        for agent, entry in file.entries.items()
        for role in entry.roles
    ]
    references += [
        ((*test.key, "agent"), t) for test in file.tests if (t := test.agent) is not None
    ]
    unknown = [(key, subject) for key, subject in references if subject not in after]
    for number, (key, subject) in enumerate(unknown):
        table, name = key_of(subject[:200])
        fix = f" Add [{dotted((table, name))}] to the file."
        if subject in stored:
            yield Finding(key, f"Pruning would delete the role {name}.{fix}")
            continue
        known = (str(key_of(one)[1]) for one in after if key_of(one)[0] == table)
        hint = (
            did_you_mean(str(name).removeprefix(ROLE_PREFIX), known)
            if number < _MAX_SUGGESTIONS
            else ""
        )
        kind = "agent" if role_of(subject) is None else "role"
        yield Finding(key, f"There is no {kind} named {name!r}.{hint or fix}")


def _prune_mistakes(file: PolicyFile, stored: Entries, after: Entries) -> Iterator[Finding]:
    if not file.entries and after != stored:
        yield Finding((), "It names no role or agent, so pruning would end everyone's access.")
        return
    # Such an identity stays enabled, and losing a role's denies would widen what it may do.
    for subject, entry in after.items():
        for role in sorted(entry.roles):
            if ROLE_PREFIX + role not in after:
                yield Finding(
                    (),
                    f"Pruning would delete the role {role}, but {subject} has it and is never "
                    f"pruned. Add [{dotted(('roles', role))}] or [{dotted(key_of(subject))}] "
                    "to the file.",
                )
