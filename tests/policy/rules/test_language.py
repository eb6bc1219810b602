"""Rules mean what CEL's specification says, also where the library that runs them does not."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import OperatorError
from gateway.policy.rules import RuleEvaluationError, RuleInput, check_rule, evaluate_rule, regex

NOW = datetime(2030, 3, 31, 23, 30, tzinfo=UTC)


def holds(rule, value=None, now=NOW):
    check_rule(rule)
    return evaluate_rule(rule, RuleInput({"v": value}, "bot", now))


@pytest.mark.parametrize(
    ("rule", "value"),
    [
        ("timestamp(args.v).getHours() == 3", "2030-01-01T12:00:00+09:00"),
        ("timestamp(args.v).getFullYear() == 2031", "2030-12-31T23:00:00-02:00"),
        ("(timestamp(args.v) + duration('1h')).getHours() == 4", "2030-01-01T12:00:00+09:00"),
        ("timestamp(args.v) > timestamp('2030-01-01T00:00:00Z')", "2030-01-01T00:00:00.000000001Z"),
        ("timestamp(timestamp(args.v)) == timestamp('1970-01-02T00:00:00Z')", 86400),
        ("int(timestamp(args.v)) == -1", "1969-12-31T23:59:59.5Z"),
        ("string(timestamp(args.v)) == '2030-01-01T03:00:00.25Z'", "2030-01-01T12:00:00.250+09:00"),
        ("now.getHours('-03:00') == 20 && now.getMinutes(args.v) == 15", "+05:45"),
        ("now.getDate('01:00') == 1 && now.getMilliseconds('UTC') == 0", None),
        ("duration('1h') + now == now + duration('1h')", None),
        ("duration(args.v) == duration('1ms')", "1000\N{MICRO SIGN}s"),
        ("duration(args.v) > duration('2000000h')", "7200000000.000000001s"),
        ("duration(args.v).getMilliseconds() == 250", "1m2.25s"),
        ("string(duration(args.v)) == '-5400.5s'", "-1h30m.5s"),
        ("bool(args.v) && !bool('f') && bool(true)", "TRUE"),
        ("string(args.v) == 'true'", True),
        ("size(args.v) == 3 && args.v.size() == 3 && size(bytes(args.v)) == 7", "a\xe9\U0001f600"),
        ("size(args.v + args.v) == 2", "\xe9"),
        ("matches(args.v, '^a')", "ab"),
        ("type(int) == type", None),
    ],
)
def test_results_that_the_library_alone_gets_wrong(rule, value):
    assert holds(rule, value)


@pytest.mark.parametrize(
    ("function", "value"),
    [
        *(("duration", text) for text in ("1h 900h", "1h900", "1hunter2", "1h-1h", "1e3s", "")),
        *(("duration", text) for text in ("infs", "nans", ".s", "3000000h", "\u0661s", "1s\n")),
        ("timestamp", "2030-01-01T00:00:60Z"),
        ("timestamp", "0001-01-01T00:00:00+01:00"),
        ("timestamp", "2030-01-01T00:00:00"),
        ("timestamp", 2**40),
        ("timestamp", True),
        ("bool", "hunter2"),
        ("bool", 1),
        ("-", True),
        ("-", -(2**63)),
    ],
)
def test_values_that_are_errors(function, value, caplog, capfd):
    with pytest.raises(RuleEvaluationError) as raised:
        holds(f"{function}(args.v) != null", value)
    assert function == "-" or str(raised.value).startswith(f"{function} cannot take")
    assert "hunter2" not in f"{raised.value} {caplog.text} {capfd.readouterr()}"


def test_bytes_that_are_not_text():
    with pytest.raises(RuleEvaluationError, match="string cannot take"):
        holds(r"string(b'\xff') == args.v", "\ufffd")


def test_now_is_in_utc_whatever_its_offset():
    assert holds("args.v == now.getHours()", 23, NOW.astimezone(timezone(timedelta(hours=9))))


@given(st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1)), st.integers(-1439, 1439))  # noqa: DTZ001
def test_an_offset_changes_nothing(moment, minutes):
    text = moment.replace(tzinfo=UTC).astimezone(timezone(timedelta(minutes=minutes))).isoformat()
    rule = "[timestamp(args.v[0])].map(t, [t.getDate(), t.getHours(), t.getMinutes()]) == args.v[1]"
    assert holds(rule, [text, [[moment.day, moment.hour, moment.minute]]])


@given(st.integers(-(2**63) + 1, 2**63 - 1))
def test_no_duration_is_rounded(nanoseconds):
    seconds, rest = divmod(abs(nanoseconds), 10**9)
    text = f"{'-' * (nanoseconds < 0)}{seconds}.{rest:09}".rstrip("0").rstrip(".") + "s"
    assert holds("string(duration(args.v[0])) == args.v[1]", [f"{nanoseconds}ns", text])


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (r"^\w+$", "a_1", "\xe9"),
        (r"^\d$", "3", "\u0663"),
        (r"^\s$", "\t", "\xa0"),
        (r"^\W\D\S$", "\xe9\u0663\xa0", "a3 "),
        (r"^[\w.-]+$", "a.-", "\xe9"),
        (r"^[^\d]$", "\u0663", "3"),
        (r"^[\D]$", "\u0663", "3"),
        (r"\bdrop\b", "\xe9drop", "adrop"),
        (r"\Bdrop", "adrop", "\xe9drop"),
        (r"^\\d\d$", r"\d1", "\\d\u0661"),
        (r"^\Qa.b\E+$", "a.bb", "axb"),
        (r"^[a&&b]$", "&", "c"),
        (r"^[[a]$", "[", "b"),
        (r"^[]a~~]$", "~", "b"),
        (r"^\<a\>$", "<a>", "a"),
        (r"^{a}b{2}$", "{a}bb", "{a}b{2}"),
        (r"^\101\p{^L}[[:digit:]]\x{e9}\pL$", "A11\xe9\xe9", "Aa1\xe9\xe9"),
        (r"^[\u0400-\u04FF]$", "\u0416", "0"),
        (r"^[\U0001F600-\U0001F64F]$", "\U0001f601", "0"),
    ],
)
def test_regular_expressions_are_re2s(pattern, matching, other):
    rule = f"args.v.matches(r'{pattern}')"
    assert (holds(rule, matching), holds(rule, other)) == (True, False)


def test_a_loop_compiles_its_regular_expression_once():
    before = regex._compile.cache_info().misses
    assert holds(r"args.v.all(name, name.matches(r'^[\pL\pN]{1,64}$'))", ["\xe9"] * 300)
    assert regex._compile.cache_info().misses == before + 1


@pytest.mark.parametrize("value", [1, None, ["a"], {"a": 1}])
def test_matches_takes_only_text(value):
    with pytest.raises(RuleEvaluationError, match="matches cannot take"):
        holds("!args.v.matches('b')", value)


@pytest.mark.parametrize(
    "rule",
    [
        "1 + 2 * 3 == 7 && (1 + 2) * 3 == 9 && 8 - (4 - 2) == 6 && 8 / 4 / 2 == 1",
        "true || false && false",
        "!((true || false) && false) && !!true && !(!true)",
        "(false ? 1 : true ? 2 : 3) == 2 && ((true ? false : true) ? 1 : 2) == 2",
        "--1 == 1 && 1 - -1 == 2 && -(1 + 1) == -2 && -(1.5) < 0 && -9223372036854775808 < 0",
        "0x1F == 31 && 18446744073709551615u > 1u && .5 == 5e-1 && 1e22 > 1e-7",
        r"""'\x41\101\u0041\U00000041' == "AAAA" && size('\'\"\\\n') == 4 && r'\n' == '\\n'""",
        r"size(b'\xff\377é') == 4 && '''a'b''' == " + '"a\'b"',
        "[1, 2,].existsOne(x, x == 1) && [1, 2].map(x, x > 1, x * 2) == [4] && {'a': 1,}.a == 1",
        "[[1]].all(it, size(it + it) == 2) && ['\xe9'].all(string, size(string) == 1)",
        "lowerAscii('A') == 'a' && '/a/b'.under('/a') && getHours(now, 'UTC') == 23",
        "timestamp('2030-03-31 23:30:00z') == now && {'size': 1}.size == 1",
        r"'A'.matches(r'(?x) \u0041 \p{Alphabetic}? # a comment')",
    ],
)
def test_the_rest_of_the_language_is_unchanged(rule):
    assert holds(rule)


@given(st.text(max_size=20))
def test_a_string_literal_is_only_its_text(text):
    escaped = "".join(c if c not in "'\\\n\r\0" else f"\\x{ord(c):02x}" for c in text)
    assert holds(f"args.v == '{escaped}'", text)


def test_a_chain_that_doubles_a_value_is_refused():
    with pytest.raises(OperatorError, match="too long"):
        check_rule("[1]" + ".map(x, [x, x])" * 21 + " == args.v")


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("args.a = 1", "line 1, column 8. Write == for =."),
        ("args.a === 1", "Write == for ===."),
        ("args.a <> 1", "Write != for <>."),
        ("args.a => 1", "Write >= for =>."),
        ("args.a \u2264 1", "Write <= for \u2264."),
        ("args.a\n  and args.b", "line 2, column 3. Write && for and."),
        ("(args.a OR args.b)", "Write || for OR."),
        ("args.a | args.b", "Write || for |."),
        ("not args.a", "Write ! for not."),
        ("not has(args.a)", "Write ! for not."),
        ("not (args.a)", "Write ! for not."),
        ("args.a not in [1]", "Write !(a in b)"),
        ("args.a is not None", "Write != for is not."),
        ("args.a IN [1]", "Write in for IN."),
        ("args.a in ('a', 'b')", "square brackets"),
        ("args.a == True", "Write true for True."),
        ("args.a != None", "Write null for None."),
        ("args.a == \u201cb\u201d", "straight quotes"),
        ("args.a == \u2018b\u2019", "straight quotes"),
        ("args.a == 'b", "no closing quote"),
        ("args.a ==\xa01", "U+00A0 NO-BREAK SPACE"),
        ("\ufeffargs.a", "U+FEFF"),
        ("args.a == '\ud800'", "invalid escape or character"),
        (r"args.a.matches('\d')", "put r before the quotes"),
        ("args.a contains 'b'", 'args.name.contains("text")'),
        ("args.a =~ 'b'", 'args.name.matches("text")'),
        ("len(args.a) > 1", "Write size for len."),
        ("args.a.toLowerCase() == 'b'", "Write lowerAscii for toLowerCase."),
        ("args.a.all(x => x > 1)", "list.all(item, expression)"),
        ("args.dry-run", 'args["dry-run"]'),
        ("args.in == 1", 'Write ["in"] for .in.'),
        ("args.a.0 == 1", "Write [0] for .0."),
        ("args.`a-b`", 'args["a-b"]'),
        ("has(args['a'])", '"name" in args'),
        ("arguments.a", "Write args for arguments."),
        ("'args.a == 1'", "Remove the quotes"),
        ("args.a == 9223372036854775808", "64 bits"),
        ("(args.a", "Expected ), but the rule ends."),
        ("args.a &&", "Expected a value"),
        ("now.getHours('+3') > 1", '"-03:00"'),
    ],
    ids=ascii,
)
def test_errors_say_what_to_write(rule, advice):
    with pytest.raises(OperatorError) as raised:
        check_rule(rule)
    assert advice in str(raised.value)


PIECES = (
    "args . a has all size ( ) [ ] { } , : ? ! - + == in && 1 1.5 'a' \\ \" é now matches under"
)


@given(st.lists(st.sampled_from(PIECES.split()), min_size=1, max_size=8))
def test_any_text_is_a_rule_or_is_refused(pieces):
    try:
        result = holds(" ".join(pieces))
    except (OperatorError, RuleEvaluationError):
        return
    assert result in (True, False)
