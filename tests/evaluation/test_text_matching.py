import math

import pytest

from factmill.evaluation.gold_matching import compute_exact_match_curve, compute_soft_match_curve
from factmill.evaluation.soft_tfidf import SoftTfidf

GOLD = {("p", "r"): ["Chest pain", "head-aches", "rash"], ("p", "s"): [], ("q", "r"): ["fever"]}
ANSWERS = [
    ("p", "r", "chest  PAIN", 0.9),
    ("p", "r", "chest pain", 0.2),  # Duplicate of the previous answer.
    ("p", "r", "chest pains", 0.8),  # Similar, but its gold answer is already matched.
    ("p", "r", "head ache", 0.7),
    ("p", "s", "rash", 0.6),  # The gold data has no answer for this query.
    ("unlabelled", "r", "fever", 0.9),
]


def test_answers_are_matched_one_to_one():
    assert compute_exact_match_curve(ANSWERS, GOLD).correct_counts.tolist() == [1, 1, 1, 1]
    assert compute_soft_match_curve(ANSWERS, GOLD).correct_counts.tolist() == [1, 1, 2, 2]
    assert compute_soft_match_curve(ANSWERS, GOLD).compute_metrics(0.5) == {
        "P": 0.5,
        "R": 0.5,
        "F1": 0.5,
    }


def test_soft_tfidf_matches_a_worked_example():
    similarity = SoftTfidf(["martha smith", "john smith", "mary jones"])
    rare_idf, common_idf = math.log(4 / 1), math.log(4 / 2)
    jaro_winkler = 0.961111  # Of "martha" and "marhta", as Winkler gives it.
    expected = (rare_idf * rare_idf * jaro_winkler + common_idf * common_idf) / (
        rare_idf**2 + common_idf**2
    )
    assert similarity("marhta smith", "martha smith") == pytest.approx(expected, abs=1e-6)
    assert similarity("john smith", "martha smith") == pytest.approx(0.2)
    assert similarity("", "martha") == 0
