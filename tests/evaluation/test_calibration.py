import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from factmill.conf.paths import resolve_path
from factmill.core.errors import FactmillError
from factmill.evaluation.calibration_fitting import fit_calibration
from factmill.evaluation.precision_recall import PrecisionRecallCurve
from factmill.evaluation.reviews import read_review_labels
from factmill.readers.files import File


def generate_overconfident_scores(size, seed):
    """Return scores, their labels, and the random generator for further sampling."""
    rng = np.random.default_rng(seed)
    probabilities = expit(rng.normal(-1, 2, size))
    return expit(3 * logit(probabilities) + 1), rng.random(size) < probabilities, rng


def measure_calibration_error(calibration):
    scores, labels, _ = generate_overconfident_scores(50_000, 1)
    return PrecisionRecallCurve.from_scores(
        calibration(scores), labels, labels.sum()
    ).compute_calibration_error()


def test_calibration_corrects_overconfident_scores():
    scores, labels, _ = generate_overconfident_scores(3000, 0)
    assert measure_calibration_error(lambda score: score) > 0.15
    assert measure_calibration_error(fit_calibration(scores, labels)) < 0.03


def test_reviews_correct_the_downward_bias_of_an_incomplete_kb():
    scores, labels, rng = generate_overconfident_scores(3000, 0)
    in_kb = labels & (rng.random(3000) < 0.9)
    biased = fit_calibration(scores, in_kb, is_kb_complete=False)
    assert biased(0.9) < fit_calibration(scores, labels)(0.9) - 0.03
    corrected = fit_calibration(
        scores[500:], in_kb[500:], scores[:500], labels[:500], is_kb_complete=False
    )
    assert measure_calibration_error(corrected) < measure_calibration_error(biased)


def test_calibration_ignores_a_low_coverage_kb_and_uses_reviews():
    scores, labels, rng = generate_overconfident_scores(3000, 0)
    in_kb = labels & (rng.random(3000) < 0.1)
    assert fit_calibration(scores, in_kb, is_kb_complete=False)(0.7) == pytest.approx(0.7)
    calibration = fit_calibration(scores, in_kb, scores[:150], labels[:150], is_kb_complete=False)
    assert measure_calibration_error(calibration) < 0.07


def test_calibration_ignores_reviews_that_are_all_rejections():
    calibration = fit_calibration([], [], [0.9] * 50, [False] * 50, is_kb_complete=False)
    assert calibration(0.9) == pytest.approx(0.9)


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), max_size=12))
def test_calibration_is_strictly_increasing_for_any_input(samples):
    scores, labels = [score for score, _ in samples], [label for _, label in samples]
    calibration = fit_calibration(scores, labels)
    confidences = calibration(np.array([0, 1e-4, 0.01, 0.3, 0.5, 0.9, 0.9999, 1]))
    assert (np.diff(confidences) > 0).all()
    assert confidences[[0, -1]].tolist() == [0, 1]


def test_calibration_error_matches_a_worked_example():
    curve = PrecisionRecallCurve.from_scores(
        [0.95, 0.95, 0.25, 0.25, 0.05], [True, False, False, False, True], 2
    )
    assert curve.compute_calibration_error() == pytest.approx((0.45 + 0.25) / 2)


def test_review_reader_accepts_spreadsheet_csv(tmp_path):
    def parse_reviews(text):
        (tmp_path / "reviews.csv").write_text(text, encoding="utf-8-sig")
        rows = read_review_labels([File(resolve_path(tmp_path / "reviews.csv"))]).to_pylist()
        return [(row["head"], row["tail"], row["right"], row["score"]) for row in rows]

    csv = "My reviews\nHead;Relation;Tail;Verdict;Score\n\na;r;b;Right;0,5\na;r;c;;\n'=x;r;'y;NO;\n"
    assert parse_reviews(csv) == [("=x", "'y", False, None), ("a", "b", True, 0.5)]
    assert parse_reviews(csv + "a;r;b;wrong;\n")[1] == ("a", "b", False, None)
    with pytest.raises(FactmillError, match=r"reviews\.csv, line 7: .*verdict"):
        parse_reviews(csv + "a;r;d;maybe;\n")
