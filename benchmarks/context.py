"""Time `search_context` over many passages, on both databases."""

import itertools
import os
import random
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.load import cpu_seconds
from tests.support import Gateway
from tests.support.postgres import Postgres

VOCABULARY = 100_000
WORDS_IN_A_PASSAGE = (40, 160)
PASSAGES_IN_A_FILE = 100
TARGET_MS = 50
# Syllables are uneven too, so that some prefixes begin thousands of words.
SYLLABLES = [start + vowel for vowel in "eaoiu" for start in [*"tscrpdmnlbfgv", "th", "st", "pr"]]


class Figures(NamedTuple):
    """The latency and CPU time of one round of queries."""

    p50_ms: float
    p95_ms: float
    cpu_ms: float


class Language:
    """A synthetic vocabulary that follows Zipf's law: the nth is n times rarer than the first."""

    def __init__(self) -> None:
        self.random = random.Random(1)
        weights = [1 / (place + 2) for place in range(len(SYLLABLES))]
        words: dict[str, None] = {}
        while len(words) < VOCABULARY:
            syllables = self.random.choice((1, 2) if len(words) < 100 else (2, 3, 4))
            ending = self.random.choice(("", "", "n", "s", "r"))
            words["".join(self.random.choices(SYLLABLES, weights, k=syllables)) + ending] = None
        self.words = list(words)
        self._cumulative_weights = list(
            itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1))
        )

    def text(self, min_words: int, max_words: int) -> str:
        count = self.random.randint(min_words, max_words)
        return " ".join(
            self.random.choices(self.words, cum_weights=self._cumulative_weights, k=count)
        )

    def ranked(self, first: int, last: int, count: int = 1) -> str:
        return " ".join(self.random.sample(self.words[first:last], count))


QUERIES: dict[str, Callable[[Language], str]] = {
    "one rare word": lambda language: language.ranked(1000, VOCABULARY),
    "one of the 10 commonest words": lambda language: language.ranked(0, 10),
    "three of the 200 commonest": lambda language: language.ranked(0, 200, 3),
    "a prefix of 1 or 2 letters": lambda language: language.text(1, 1)[
        : language.random.randint(1, 2)
    ],
    "a prefix of 3 or 4 letters": lambda language: language.text(1, 1)[
        : language.random.randint(3, 4)
    ],
    "2 to 4 words of running text": lambda language: language.text(2, 4),
    "8 to 12 words of running text": lambda language: language.text(8, 12),
}


def write_corpus(language: Language, folder: Path, passages: int) -> None:
    folder.mkdir()
    for number in range(passages // PASSAGES_IN_A_FILE):
        sections = (f"# {language.text(*WORDS_IN_A_PASSAGE)}\n" for _ in range(PASSAGES_IN_A_FILE))
        (folder / f"{number}.md").write_text("".join(sections))


def load(gateway: Gateway, corpus: Path) -> str:
    began, files = time.monotonic(), sorted(corpus.iterdir())
    added = [
        file
        for start in range(0, len(files), 250)
        for file in gateway.cli("context", "add", *files[start : start + 250])
    ]
    return (
        f"{sum(file['passages'] for file in added):,} passages in {time.monotonic() - began:.0f} s"
    )


def time_search(gateway: Gateway, key: str, query: str) -> float:
    began = time.perf_counter()
    answer = gateway.call("context", "search_context", {"query": query}, key=key)
    elapsed = time.perf_counter() - began
    results = answer["structuredContent"].get("result", {}).get("results")
    starts = [f" {word}" for word in query.split()]
    if not results or not any(
        start in f" {results[0]['snippet']}".replace("…", "") for start in starts
    ):
        raise click.ClickException(f"A wrong answer to {query!r}: {answer}")
    return elapsed * 1000


def measure(gateway: Gateway, key: str, queries: list[str], database_pid: int | None) -> Figures:
    def spent() -> float:
        return cpu_seconds(gateway.pid) + cpu_seconds(database_pid)

    before = spent()
    times = [time_search(gateway, key, query) for query in queries]
    cpu_ms = (spent() - before) * 1000 / len(queries)
    return Figures(statistics.median(times), statistics.quantiles(times, n=20)[-1], cpu_ms)


def compare(folder: Path, queries: dict[str, list[str]], rounds: int) -> dict[str, list[Figures]]:
    """Return each kind's round with the lowest median, since background load only adds time."""
    taken = defaultdict(list)
    with ExitStack() as running:
        postgres = running.enter_context(Postgres(durable=True))
        servers = {}
        for name, url, pid in [("SQLite", None, None), ("PostgreSQL", postgres.url, postgres.pid)]:
            (folder / name).mkdir()
            gateway = running.enter_context(closing(Gateway(folder / name, database_url=url)))
            click.echo(f"{name}: added {load(gateway, folder / 'corpus')}", err=True)
            servers[name] = (gateway.start(), gateway.agent("context").key, pid)
        for number in range(1, rounds + 1):
            click.echo(f"Round {number}, load average {os.getloadavg()[0]:.1f}", err=True)
            for kind, asked in queries.items():
                for name, (gateway, key, pid) in servers.items():
                    taken[kind, name].append(measure(gateway, key, asked, pid))
    return {kind: [min(taken[kind, name]) for name in servers] for kind in queries}


@click.command(context_settings={"show_default": True})
@click.option("--passages", type=click.IntRange(100_000), default=100_000)
@click.option("--calls", type=click.IntRange(2), default=40, help="Of each kind, in a round.")
@click.option("--rounds", type=click.IntRange(1), default=5)
def main(passages: int, calls: int, rounds: int) -> None:
    """Time whole calls over HTTP, one at a time. Fails if a median reaches 50 ms."""
    language = Language()
    queries = {kind: [make(language) for _ in range(calls)] for kind, make in QUERIES.items()}
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(language, Path(folder, "corpus"), passages)
        rows = compare(Path(folder), queries, rounds)
    click.echo("| query | SQLite p50 ms | p95 | CPU ms | PostgreSQL p50 ms | p95 | CPU ms |")
    click.echo("| --- " * 7 + "|")
    for kind, row in rows.items():
        click.echo(f"| {kind} | {' | '.join(f'{n:.0f}' for figures in row for n in figures)} |")
    if any(figures.p50_ms >= TARGET_MS for row in rows.values() for figures in row):
        raise click.ClickException(f"A median is not under {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
