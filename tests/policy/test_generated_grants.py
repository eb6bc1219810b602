"""The index of an agent's grants, against a scan of all of them."""

from fnmatch import fnmatchcase

from hypothesis import example, given
from hypothesis import strategies as st

from gateway.core.grant import Grant, Grants
from gateway.core.patterns import Pattern
from gateway.policy.decision import decide, decide_cached

categories = st.sampled_from(["a", "ab", "b"])
tools = st.none() | st.text("ab[]!", min_size=1, max_size=3)
tool_globs = st.lists(
    st.sampled_from([*"ab*?[]!", "[ab]", "[!a]", "[]a]"]), min_size=1, max_size=4
).map("".join)
patterns = st.builds(
    Pattern, categories | st.sampled_from(["*", "a*", "?"]), st.none() | tool_globs
)
effects = st.sampled_from(["allow", "approval", "deny"])
grant_lists = st.lists(
    st.builds(Grant, patterns, effects, st.sampled_from([None, None, "args.n > 1"])), max_size=12
)


class ScannedGrants(Grants):
    def matching(self, category, tool):
        return [
            grant
            for grant in self
            if fnmatchcase(category, grant.pattern.category)
            and (grant.pattern.tool is None or (tool and fnmatchcase(tool, grant.pattern.tool)))
        ]


@given(grant_lists, categories, st.lists(tools, min_size=5, max_size=20), st.booleans())
@example([Grant(Pattern("a", "[ab]"), "deny")], "a", ["a", "[ab]"], True)
def test_the_index_changes_no_decision(grants, category, names, public):
    indexed, scanned = Grants(grants), ScannedGrants(grants)
    for tool in names:
        assert indexed.matching(category, tool) == scanned.matching(category, tool)
        expected = decide(scanned, category, tool, public)
        assert decide(indexed, category, tool, public) == expected
        assert decide_cached(indexed, category, tool, public) == expected


@given(grant_lists, grant_lists)
def test_grants_compare_as_tuples_do(some, others):
    for other in (others, some, some[::-1]):
        assert (Grants(some) == Grants(other)) == (Grants(some) == tuple(other)) == (some == other)
