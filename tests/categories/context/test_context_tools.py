"""The tools of `context`, through a real gateway on each database."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

LIBRARY = {
    "security.md": "# Signing in\n\nAuthentication uses a token that expires after an hour.",
    "reuniao.md": "A REUNIÃO de orçamento é amanhã, às 14h.",
    "places.md": "Die Straße nach Łódź, puis l'œuvre à İstanbul. Привет, ΟΔΌΣ. 東京都に行きます。",
    "refund-policy.md": "Money goes back within thirty days.",
    "code.md": "Call get_user_name() on Acme™ v2.5, or write to ops@example.com about 1e5x.",
}


class Memory:
    def __init__(self, gateway):
        self.gateway = gateway
        self.agent = gateway.agent("context")

    def outcome(self, tool, **arguments):
        return self.gateway.call("context", tool, arguments, key=self.agent.key)

    def call(self, tool, **arguments):
        outcome = self.outcome(tool, **arguments)["structuredContent"]
        assert outcome["ok"], outcome
        return outcome["result"]

    def error(self, tool, **arguments):
        return self.outcome(tool, **arguments)["structuredContent"]["error"]

    def add(self, texts):
        for source, text in texts.items():
            self.call("add_document", source=source, text=text)

    def sources(self, query, **arguments):
        results = self.call("search_context", query=query, **arguments)["results"]
        return [match["source"] for match in results]


@pytest.fixture(scope="module")
def served(gateways, dialect):
    return Memory(gateways(dialect=dialect))


@pytest.fixture
def memory(served):
    served.gateway.sql("DELETE FROM gateway_context_documents")
    return served


def test_it_is_private(served):
    assert served.gateway.rpc("context", "tools/list").status_code == 401


def test_an_empty_memory_finds_nothing(memory):
    outcome = memory.outcome("search_context", query="anything")
    assert outcome["structuredContent"]["result"]["results"] == []
    assert outcome["content"][0]["text"] == "No passage matches."


def test_search_ignores_case_and_accents_and_matches_prefixes(memory):
    memory.add(LIBRARY)
    queries = {
        "security.md": ["auth", "AUTHENTICATION", "au", "when does my token expire?"],
        "reuniao.md": ["orcamento", "Amanha\u0303", "ORÇ", "14h"],
        "places.md": ["strasse", "lodz", "oeuvre", "istanbul", "ПРИВ", "οδος", "京都"],
        "refund-policy.md": ["refund", "\uff4d\uff4f\uff4e\uff45\uff59"],
        "code.md": ["user", "get_user_name", "acme", "ops@example.com", "1e5"],
    }
    for source, asked in queries.items():
        for query in asked:
            assert memory.sources(query) == [source], query
    assert memory.sources("thentication") == []


@settings(max_examples=15)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
@example("\"' OR NEAR(a b) AND * : ^ & | ! <-> \\ %_ :most); DROP TABLE x; --")
@example("NOT")
@example("é" * 50_000)
@example("\ufdfa" * 5000)
@example(" ".join(f"word{number}" for number in range(5000)))
def test_any_query_is_safe(served, query):
    served.call("add_document", source="safe", text="needle", replace=True)
    assert "safe" in served.sources(f"needle {query}")


def test_what_ranks_first(memory):
    memory.add({f"filler {n}": f"The team wrote the report number {n}." for n in range(8)})
    memory.add(
        {
            "once": "A zebra stood by the long road that leads to the town.",
            "often": "A zebra met a zebra and another zebra on the road to town.",
            "longer word": "The catalog is here.",
            "whole word": "The cat is here and it is asleep.",
            "apart": "The wine is not red.",
            "together": "The red wine is not here yet.",
        }
    )
    assert memory.sources("zebra") == ["often", "once"]
    assert memory.sources("team zebra")[:2] == ["often", "once"]
    assert memory.sources("cat") == ["whole word", "longer word"]
    assert memory.sources("red wine") == ["together", "apart"]
    assert len(memory.sources("report")) == 5
    assert len(memory.sources("report", top_k=7)) == 7
    assert memory.error("search_context", query="a", top_k=0)["code"] == "invalid_arguments"


def test_the_best_passage_is_found_among_more_matches_than_are_scored(memory):
    def section(number):
        colour = ("amber", "violet", "green")[number % 3]
        mark = "urgent" if number % 6 == 0 else "routine"  # never with violet
        return f"# Ticket {number}\n{'the usual text ' * 14}{colour} {mark}\n"

    for half in (0, 1):
        memory.add({f"log {half}": "".join(map(section, range(half * 3900, half * 3900 + 3900)))})
    memory.add({"both": "the amber and violet ticket", "rare": "the usual quokka"})
    memory.add({"late": "the urgent and violet ticket"})
    assert memory.sources("violet amber")[0] == "both"
    assert memory.sources("violet urgent")[0] == "late"
    assert memory.sources("the usual text of a quokka")[0] == "rare"
    assert memory.sources("quokka unheard")[0] == "rare"
    for common in ("the", "t", "amber green", "usual unheard"):
        assert len(memory.sources(common)) == 5, common
    [first, *_] = memory.call("search_context", query="ticket 77")["results"]
    assert (first["source"], first["passage"]) == ("log 0", 78)


def test_a_result_shows_the_match_and_where_to_read_on(memory):
    filler = "Nothing of note happens in this sentence. "
    text = filler * 75 + "The Café opens at nine. " + filler * 75
    memory.add({"guide": text})
    outcome = memory.outcome("search_context", query="cafe")
    [match] = outcome["structuredContent"]["result"]["results"]
    assert "The Café opens at nine." in match["snippet"]
    assert len(match["snippet"]) < 330
    assert outcome["content"][0]["text"] == f"1. guide (passage 3): {match['snippet']}"

    part = memory.call("read_document", source="guide", passage=match["passage"], count=1)
    assert "Café" in part["text"]
    assert part["next_passage"] == 4
    whole = memory.call("read_document", source="guide")
    assert (whole["text"], whole["next_passage"]) == (text, None)
    assert whole["added_by"] == memory.agent.name
    past_the_end = memory.error("read_document", source="guide", passage=99)
    assert past_the_end["message"] == f"'guide' ends at passage {whole['passages']}."


def test_a_document_is_replaced_only_on_request_and_can_be_deleted(memory):
    memory.add({"plan": "alpha"})
    assert "already exists" in memory.error("add_document", source="plan", text="beta")["message"]
    assert memory.sources("alpha") == ["plan"]
    memory.call("add_document", source="plan", text="beta", replace=True)
    assert (memory.sources("alpha"), memory.sources("beta")) == ([], ["plan"])
    memory.call("delete_document", source="plan")
    assert memory.sources("beta") == []
    assert memory.gateway.sql("SELECT id FROM gateway_context_passages") == []
    for tool in ("read_document", "delete_document"):
        assert "no document 'plan'" in memory.error(tool, source="plan")["message"]


def test_writers_of_one_source_never_mix(memory):
    texts = [f"version{number} " * 600 for number in range(6)]

    def write(text):
        memory.call("add_document", source="shared", text=text, replace=True)

    with ThreadPoolExecutor(len(texts)) as threads:
        list(threads.map(write, texts))
    assert memory.call("read_document", source="shared")["text"] in texts


def test_documents_that_cannot_be_kept_are_refused(memory):
    for source, text in [("a", " \n"), (" ", "b"), ("a\n2. b", "c"), ("a" * 501, "b"), ("a", "\0")]:
        assert memory.error("add_document", source=source, text=text)["code"] == "invalid_arguments"
    assert memory.call("list_documents")["documents"] == []


def test_documents_without_words_or_breaks_are_kept(memory):
    texts = {"?": "--- !!!", "\U0001f600" * 500: "x" * 5000}
    memory.add(texts)
    for source, text in texts.items():
        assert memory.call("read_document", source=source)["text"] == text


def test_the_list_comes_in_pages(memory):
    names = [f"note {number}" for number in range(101)]
    rows = ", ".join(f"('{name}', '', 0, CURRENT_TIMESTAMP)" for name in names)
    memory.gateway.sql(
        f"INSERT INTO gateway_context_documents (source, digest, passages, added_at) VALUES {rows}"
    )
    first = memory.call("list_documents")
    second = memory.call("list_documents", offset=first["next_offset"])
    assert [row["source"] for row in first["documents"] + second["documents"]] == names
    assert second["next_offset"] is None


def test_the_index_follows_rows_written_by_plain_sql(memory):
    memory.add({"moved": "before"})
    memory.gateway.sql("UPDATE gateway_context_passages SET words = 'after'")
    assert (memory.sources("before"), memory.sources("after")) == ([], ["moved"])
