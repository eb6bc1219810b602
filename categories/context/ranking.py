"""Choosing the best passages for a query, with a bounded amount of work.

A common word matches nearly every passage, and ranking them all takes either database hundreds of
milliseconds. So a sample separates common words from rare, the index gives candidates, rare words
first, and only the candidates are scored. Scoring here also gives PostgreSQL, whose own ranking
knows nothing of how rare a word is, the same order as SQLite.
"""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import select

from categories.context import index
from categories.context.index import Term
from categories.context.tables import LOTS, passages
from gateway import Transaction

_SCORING_BUDGET = 2000  # candidates times terms
_MIN_CANDIDATES = 120
_SAMPLE_SIZE = 256
_MAX_RARE_MATCHES = 2000  # passages; every match of a rarer term is fetched
_MAX_WORDS = 40
_MAX_TERMS_PER_LOOKUP = 4
_MIN_PREFIX_LENGTH = 3
_WHOLE_WORD_BONUS = 0.3
_PHRASE_BONUS = 0.5
_SATURATION, _LENGTH_EFFECT = 1.2, 0.75  # BM25's usual k1 and b

_READ_SAMPLE = (
    select(passages.c.id, passages.c.lot, passages.c.words)
    .order_by(passages.c.lot)
    .limit(_SAMPLE_SIZE)
)


@dataclass(frozen=True, slots=True)
class Ranking:
    """The best passages for a query, and the weight of each term."""

    scores: dict[int, float]  # by passage id, best first
    weights: dict[Term, float]


@dataclass(frozen=True, slots=True)
class _Sample:
    passages: dict[int, str]  # their words, by id
    total: float  # an estimate, once there are more passages than the sample holds

    def count(self, term: Term) -> float:
        needle = term.needle
        having = sum(needle in words for words in self.passages.values())
        return having * self.total / len(self.passages)

    def with_all(self, terms: list[Term]) -> set[int]:
        needles = [term.needle for term in terms]
        return {key for key, words in self.passages.items() if all(n in words for n in needles)}


async def rank(db: Transaction, words: list[str], top_k: int) -> Ranking:
    await index.use_indexes(db)
    sample = await _take_sample(db)
    if not (words and sample.passages):
        return Ranking({}, {})
    main_terms = _main_terms(words)
    importance = {Term(term.word, False): _WHOLE_WORD_BONUS for term in main_terms}
    importance |= dict.fromkeys(main_terms, 1.0)

    counts = {term: sample.count(term) for term in importance}
    rare = [term for term, count in counts.items() if count <= _MAX_RARE_MATCHES]
    found = dict(
        zip(rare, await index.matches(db, [[t] for t in rare], 2 * _MAX_RARE_MATCHES), strict=True)
    )
    counts |= {term: len(ids) for term, ids in found.items()}
    weights = {
        t: importance[t] * _inverse_document_frequency(n, sample.total)
        for t, n in counts.items()
        if n
    }

    max_candidates = max(_SCORING_BUDGET // len(importance), _MIN_CANDIDATES)
    with_rare_terms = _by_rarest_terms(found, weights)
    candidates = set(with_rare_terms[:max_candidates])
    present = sorted((term for term in main_terms if counts[term]), key=counts.__getitem__)
    common = [term for term in present if term not in found]
    # A word that half of all passages have narrows little, and is slow to look up.
    selective = [term for term in present if term in found or counts[term] < sample.total / 2]
    if selective_common := [term for term in common if term in selective]:
        if len(with_rare_terms) <= max_candidates:
            candidates |= await _with_all(
                db, selective_common, max_candidates, top_k - len(candidates)
            )
        elif len(selective) <= _MAX_TERMS_PER_LOOKUP:
            # A passage with every word of a short query must not be among those left out.
            candidates |= await _with_all(db, selective, max_candidates, 0)
    elif common and len(candidates) < top_k:
        candidates |= sample.with_all(common)
        if len(candidates) < top_k:
            candidates |= await _with_all(db, common, max_candidates, top_k)

    scores = _score(await index.words_by_id(db, sorted(candidates)), words, weights, sample)
    best = heapq.nlargest(top_k, scores, key=lambda passage: (scores[passage], -passage))
    return Ranking({passage: scores[passage] for passage in best}, weights)


async def _take_sample(db: Transaction) -> _Sample:
    rows = (await db.execute(_READ_SAMPLE)).all()
    total = len(rows) if len(rows) < _SAMPLE_SIZE else _SAMPLE_SIZE * LOTS / (rows[-1].lot + 1)
    return _Sample({passage: f" {words} " for passage, _, words in rows}, total)


def _main_terms(words: list[str]) -> list[Term]:
    distinct = list(dict.fromkeys(words))[:_MAX_WORDS]
    # "a" or "of" in a sentence is a whole word. Alone, it can only be the start of one.
    return [Term(word, len(word) >= _MIN_PREFIX_LENGTH or len(distinct) == 1) for word in distinct]


def _inverse_document_frequency(count: float, total: float) -> float:
    return math.log(1 + (max(total - count, 0) + 0.5) / (count + 0.5))


def _by_rarest_terms(found: dict[Term, list[int]], weights: dict[Term, float]) -> list[int]:
    sums: dict[int, float] = defaultdict(float)
    for term, ids in found.items():
        weight = weights.get(term, 0)
        for passage in ids:
            sums[passage] += weight
    return sorted(sorted(sums), key=sums.__getitem__, reverse=True)


async def _with_all(
    db: Transaction, terms: list[Term], max_candidates: int, needed: int
) -> set[int]:
    """Find passages with all of the first few terms, or with any of them if too few match."""
    terms = terms[:_MAX_TERMS_PER_LOOKUP]
    [ids] = await index.matches(db, [terms], max_candidates)
    if len(ids) < needed:
        return set(ids).union(*await index.matches(db, [[term] for term in terms], max_candidates))
    return set(ids)


def _score(
    candidates: dict[int, str], query: list[str], weights: dict[Term, float], sample: _Sample
) -> dict[int, float]:
    """Score by BM25, with a bonus where the query appears as a phrase."""
    average_length = sum(map(len, sample.passages.values())) / len(sample.passages)
    needles = [(term.needle, weight * (_SATURATION + 1)) for term, weight in weights.items()]
    phrase = f" {' '.join(query)}" if len(query) > 1 else None
    scores = {}
    for passage, bare in candidates.items():
        words = f" {bare} "
        damping = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(words) / average_length)
        score = 0.0
        for needle, weight in needles:
            if times := words.count(needle):
                score += weight * times / (times + damping)
        if score:
            scores[passage] = score * (1 + _PHRASE_BONUS) if phrase and phrase in words else score
    return scores
