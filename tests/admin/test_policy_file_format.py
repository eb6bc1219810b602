"""Reading and writing policy files, with no database."""

import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.admin.policy_file import PolicyFileError, Source
from gateway.admin.policy_file.layout import Layout
from gateway.admin.policy_file.model import Entry, LimitKey, grant_order
from gateway.admin.policy_file.plan import make_plan
from gateway.admin.policy_file.reading import read_policy_file
from gateway.admin.policy_file.writing import write_policy
from gateway.auth.tokens import new_token
from gateway.core.grant import Grant
from gateway.core.patterns import parse_pattern

TEXTS = st.text(
    st.sampled_from("a \"'\\\n\r\t#=,[]{}$\x1b\x7fé\u202e\u2028\U000e0041😀"),
    min_size=1,
    max_size=8,
)
PATTERNS = st.sampled_from(["*", "crm", 'crm/a"b', "crm/[a-c]*", "crm/it's #1\\"])
NAMES = ["a", "a.b", "7", "a@b.c", "run:ceo_agent", "user:José O'Neil", 'ci:repo:a/b:"x"']
GRANTS = st.builds(
    Grant,
    PATTERNS.map(parse_pattern),
    st.sampled_from(["allow", "approval", "deny"]),
    st.none() | TEXTS,
)
AGENTS = st.builds(
    Entry,
    grants=st.sets(GRANTS, max_size=3).map(lambda some: sorted(some, key=grant_order)),
    limits=st.dictionaries(st.builds(LimitKey, PATTERNS, st.just("day")), st.integers(1, 9)),
    roles=st.sets(st.sampled_from(["r", "r.s"])),
    description=st.none() | TEXTS,
    disabled=st.booleans(),
)


def read(text):
    return read_policy_file(Source(text, "p.toml"), 128)


def mistakes(text, stored=None, *, prune=False):
    with pytest.raises(PolicyFileError) as raised:
        make_plan(read(text), stored or {}, prune=prune)
    return raised.value.lines


def keys_in(value, key=()):
    inner = value.items() if isinstance(value, dict) else ()
    for name, one in enumerate(value) if isinstance(value, list) else inner:
        yield (*key, name)
        yield from keys_in(one, (*key, name))


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(NAMES), AGENTS, max_size=3))
def test_whatever_is_written_is_read_back(agents):
    entries = agents | {"role:r": Entry(), "role:r.s": Entry()}
    text, _ = write_policy(entries)
    file = read(text)
    assert (file.entries, file.mistakes) == (entries, [])
    assert all(line.isprintable() for line in text.split("\n"))
    assert write_policy(dict(reversed(entries.items())), file) == (text, [])
    assert set(Layout(text).lines) == set(keys_in(tomllib.loads(text)))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_way_to_write_a_key_has_its_line(newline):
    text = '''\
a . "b.c" = """
[not.a.table] # nor a comment \\"""
""""
when = 1979-05-27 07:32:00Z # one
[[t]]
[[t.u]]
[[t]]
[t.args]
'x=]' = [ # two
  [1, \'\'\'
\'\'\'], { y.z = "" },
]
[[t.u]]'''.replace("\n", newline)
    layout = Layout(text)
    assert set(layout.lines) == set(keys_in(tomllib.loads(text)))
    assert layout.comments == {4: "# one", 9: "# two"}
    assert layout.line_of(("t", 1, "args", "x=]", 1, "y", "z")) == 11
    assert layout.line_of(("t", 1, "u", 0, "absent")) == 13


def test_all_mistakes_are_reported_at_once_with_their_places():
    assert mistakes("""\
[roles.support]
grants = [
  { alow = "crm/*" },
  { allow = "crm", when = "amount > 1" },
]
[agents."a.b"]
roles = ["suport"]
[[tests]]
agent = "a.c"
call = "crm/x"
expect = "deny"
""") == [
        "p.toml:3: roles.support.grants[0].alow: Unknown key. Did you mean 'allow'?",
        "p.toml:4: roles.support.grants[1].when: The rule uses amount, but a rule sees only args, "
        'agent, claims and now. For an argument write args.amount, and for text "amount".',
        """p.toml:7: agents."a.b".roles[0]: There is no role named 'suport'. """
        "Did you mean 'support'?",
        "p.toml:9: tests[0].agent: There is no agent named 'a.c'. Did you mean 'a.b'?",
    ]


TEST = '[[tests]]\nagent = "-"\ncall = "a/b"\nexpect = "deny"\n'


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        ("[role.a]", 1, "Did you mean 'roles'?"),
        ("[[agents]]", 1, "Write [agents.NAME]"),
        ("[agents.a.b]", 1, '[agents."a.b"]'),
        ("\n[agents.run:a]", 2, "Quote a name"),
        ('[agents."role:a"]', 1, "[roles.a]"),
        ('[agents."a b"]', 1, "cannot be a name"),
        ("[agents.a]\n[agents.a]", 2, "once"),
        ("[agents.a]\nowner = “me”", 2, "straight quotes"),
        ('[agents.a]\nowner = "\\d"', 2, "single quotes"),
        ('[agents.a]\nowner = "\\u0000"', 2, "NUL"),
        ("[agents.a]\n<<<<<<< HEAD", 2, "merge conflict"),
        ('[agents.a]\ndisabled = "false"', 2, "true or false"),
        ('[agents.a]\nroles = "r"', 2, 'roles = ["support"]'),
        ("[roles.a]\nroles = []", 2, "grants, limits"),
        ('[roles.a]\ngrants = ["crm"]', 2, '{ allow = "crm/*" }'),
        ('[roles.a]\ngrants = [{ when = "true" }]', 2, "needs allow"),
        ('[roles.a]\ngrants = [{ allow = "a", deny = "b" }]', 2, "both allow and deny"),
        ('[roles.a]\ngrants = [{ allow = ["a"] }]', 2, "one text"),
        ('[roles.a]\ngrants = [{ allow = "a", when = "" }]', 2, "A rule is"),
        ('[roles.a]\n[[roles.a.grants]]\ndeny = "a b"', 3, "not a pattern"),
        ('[roles.a]\nlimits = [{ on = "*" }]', 2, "needs a rate"),
        ('[roles.a]\nlimits = [{ rate = "1/min" }]', 2, "100/minute"),
        ('[roles.a]\nlimits = [{ rate = "1/day" },\n{ rate = "2/day" }]', 3, "Keep one"),
        ("```toml\n[agents.a]\n```", 1, "Markdown"),
        ("[agents.a]\r[agents.b]\r", 1, "line endings"),
        ("[tests]", 1, "[[tests]]"),
        ('[[tests]]\nagent = "-"', 1, "Add call and expect"),
        (TEST.replace("deny", "denied"), 4, "Did you mean 'deny'?"),
        (TEST.replace("a/b", "a/*"), 3, "one tool"),
        (TEST + "args = { n = nan }", 5, "not JSON"),
        (TEST + "now = 2030-01-01T00:00:00", 5, "offset"),
    ],
)
def test_a_mistake_names_its_line_and_a_fix(text, line, expected):
    [message] = mistakes(text)
    assert message.startswith(f"p.toml:{line}: ")
    assert expected in message


@pytest.mark.parametrize("value", ["[" * 100_000, "9" * 5000, "1e" + "9" * 30], ids=len)
def test_an_enormous_value_is_a_mistake(value):
    [message] = mistakes(f"a = {value}")
    assert "Not valid TOML" in message


def test_a_description_and_an_owner_have_the_bounds_that_commands_apply():
    text = f'[agents.a]\ndescription = "Uses {new_token("gwk_")}"\nowner = "{"x" * 201}"'
    assert mistakes(text) == [
        "p.toml:2: agents.a.description: An agent's description must not contain a key or a token.",
        "p.toml:3: agents.a.owner: An agent's owner may have 200 characters.",
    ]


def test_a_stored_rule_that_is_now_refused_does_not_block_its_own_export():
    stored = {"a": Entry([Grant(parse_pattern("crm"), "deny", "nonsense(")])}
    text, _ = write_policy(stored)
    assert make_plan(read(text), stored, prune=False).changes.shown == []
    assert "not valid CEL" in mistakes(text)[0]


def test_pruning_refuses_what_would_do_unintended_harm():
    stored = {"role:r": Entry(), "a": Entry(), "run:x": Entry(roles={"r"})}
    assert "names no role or agent" in mistakes("", stored, prune=True)[0]
    assert "run:x has it" in mistakes("[agents.a]", stored, prune=True)[0]
    assert mistakes('[agents.a]\nroles = ["r"]', stored, prune=True) == [
        "p.toml:2: agents.a.roles[0]: Pruning would delete the role r. Add [roles.r] to the file."
    ]


def test_rewriting_keeps_tests_and_comments_and_returns_those_that_it_cannot_place():
    earlier = read("""\
# Heading

# About b
[agents.b]  # beside b
grants = [
  # Why deny
  { deny = "x" },  # beside deny
  { allow = "gone" },  # beside gone
  { allow = "y" },
]

# A test
[[tests]]
agent   = "b"  # as typed
call = "x/y"
expect = "deny"
[tests.args]
n = 1.50

# About c
[agents.c]
# The end
""")
    entries = {"a": Entry(), "b": earlier.entries["b"]}
    del entries["b"].grants[1]
    text, left_out = write_policy(entries, earlier)
    assert left_out == ["# About c", "# beside gone"]
    assert (
        text
        == """\
# Heading

[agents.a]

# About b
[agents.b]  # beside b
grants = [
  { allow = "y" },
  # Why deny
  { deny = "x" },  # beside deny
]

# A test
[[tests]]
agent   = "b"  # as typed
call = "x/y"
expect = "deny"
[tests.args]
n = 1.50
# The end
"""
    )
    assert write_policy(entries, read(text)) == (text, [])


def test_inline_tests_stay_above_the_tables():
    earlier = read('tests = [{ agent = "a", call = "x/y", expect = "deny" }]\nagents.a = {} # a\n')
    text, left_out = write_policy(earlier.entries, earlier)
    assert (read(text).tests, left_out) == (earlier.tests, [])
    assert "[agents.a]  # a" in text
