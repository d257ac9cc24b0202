"""Evaluation of the stored facts against gold data."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from factmill.core.name_normalization import normalize_name
from factmill.core.values import get_new_entity_name, parse_value
from factmill.evaluation.fact_selection import Row
from factmill.evaluation.precision_recall import PrecisionRecallCurve
from factmill.evaluation.soft_tfidf import SoftTfidf

MIN_SOFT_MATCH_SIMILARITY = 0.8

Answer = tuple[str, str, str, float]
"""A page, a relation, the tail's text and a confidence."""
GoldAnswers = dict[tuple[str, str], list[str]]
"""The gold tail texts of each (page, relation) query."""


def select_evaluated_rows(
    rows: Iterable[Row], gold_heads: Collection[str], has_test_pages: bool
) -> list[Row]:
    """Return the rows of score-only pages if `has_test_pages`, or else those of `gold_heads`."""
    if has_test_pages:
        return [row for row in rows if row["score_only"]]
    return [row for row in rows if row["head"] in gold_heads]


def compute_fact_curve(rows: Iterable[Row], gold: set[tuple[str, ...]]) -> PrecisionRecallCurve:
    """Return the curve for matching by id. Facts in the KB but not in `gold` are ignored.

    `gold` may give a new entity by its name, and a value in any spelling.
    """
    spellings: dict[tuple[str, ...], tuple[str, ...]] = {
        (head, relation, value.id): (head, relation, tail)
        for head, relation, tail in sorted(gold)
        if (value := parse_value(tail))
    }
    confidences: dict[tuple[str, ...], float] = {}
    for row in rows:
        fact: tuple[str, ...] = row["head"], row["relation"], row["tail"]
        if fact not in gold:
            named = tuple(get_new_entity_name(part) or part for part in fact)
            fact = spellings.get(named, named if named in gold else fact)
        if fact in gold or not row["in_kb"]:
            confidences[fact] = max(row["fact_confidence"], confidences.get(fact, 0))
    return PrecisionRecallCurve.from_scores(
        list(confidences.values()), [fact in gold for fact in confidences], len(gold)
    )


def compute_exact_match_curve(answers: Iterable[Answer], gold: GoldAnswers) -> PrecisionRecallCurve:
    """Return the curve for exact matching of normalized tail texts."""
    return _compute_text_curve(answers, gold, lambda text, tails: text if text in tails else None)


def compute_soft_match_curve(answers: Iterable[Answer], gold: GoldAnswers) -> PrecisionRecallCurve:
    """Return the curve for SoftTFIDF matching, with word weights computed from `gold`."""
    similarity = SoftTfidf([normalize_name(tail) for tails in gold.values() for tail in tails])

    def find_closest_tail(text: str, tails: set[str]) -> str | None:
        score, tail = max(((similarity(text, tail), tail) for tail in tails), default=(0, None))
        return tail if score >= MIN_SOFT_MATCH_SIMILARITY else None

    return _compute_text_curve(answers, gold, find_closest_tail)


def _compute_text_curve(
    answers: Iterable[Answer], gold: GoldAnswers, find_match: Callable[[str, set[str]], str | None]
) -> PrecisionRecallCurve:
    """Match `answers` to `gold` one to one, in descending order of confidence.

    Answers whose (page, relation) query is not in `gold` are ignored.
    """
    unmatched_tails = {query: set(map(normalize_name, tails)) for query, tails in gold.items()}
    gold_count = sum(map(len, unmatched_tails.values()))
    max_confidences: dict[tuple[tuple[str, str], str], float] = defaultdict(float)
    for page, relation, text, confidence in answers:
        if (page, relation) in gold:
            answer = (page, relation), normalize_name(text)
            max_confidences[answer] = max(max_confidences[answer], confidence)
    ranked = sorted(max_confidences, key=lambda answer: (-max_confidences[answer], answer))
    is_correct = []
    for query, text in ranked:
        tail = find_match(text, unmatched_tails[query])
        is_correct.append(tail is not None)
        unmatched_tails[query] -= {tail}
    return PrecisionRecallCurve.from_scores(
        [max_confidences[answer] for answer in ranked], is_correct, gold_count
    )
