import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from factmill.evaluation.gold_matching import compute_fact_curve, select_evaluated_rows
from factmill.evaluation.precision_recall import PrecisionRecallCurve

RANKINGS = st.lists(st.tuples(st.sampled_from([0.1, 0.3, 0.5, 0.9]), st.booleans()), min_size=1)


@given(RANKINGS.filter(lambda pairs: any(label for _, label in pairs)), st.integers(0, 5))
def test_auc_equals_average_precision_over_all_gold_facts(pairs, missed_count):
    scores, labels = zip(*pairs, strict=True)
    curve = PrecisionRecallCurve.from_scores(scores, labels, sum(labels) + missed_count)
    max_recall = sum(labels) / (sum(labels) + missed_count)
    assert curve.compute_auc() == pytest.approx(
        average_precision_score(labels, scores) * max_recall
    )
    max_f1 = max(curve.compute_metrics(score)["F1"] for score in scores)
    assert curve.compute_metrics(curve.find_best_threshold())["F1"] == pytest.approx(max_f1)


def test_curve_metrics_match_a_worked_example():
    curve = PrecisionRecallCurve.from_scores(
        [0.9, 0.5, 0.5, 0.1], [True, True, False, False], gold_count=4
    )
    precisions = [curve.compute_precision_at_rank(rank) for rank in (1, 2, 3, 8)]
    assert precisions == pytest.approx([1, 0.75, 2 / 3, 0.25])
    assert curve.compute_metrics(0.5) == pytest.approx({"P": 2 / 3, "R": 0.5, "F1": 4 / 7})
    assert curve.compute_metrics(0.95) == {"P": 0, "R": 0, "F1": 0}
    assert PrecisionRecallCurve.from_scores([], [], 3).compute_auc() == 0


def test_evaluation_ignores_duplicates_kb_facts_and_out_of_scope_rows():
    def make_row(head, tail, score_only=False, in_kb=False):
        fact = {"head": head, "relation": "r", "tail": tail, "fact_confidence": 0.5}
        return fact | {"score_only": score_only, "in_kb": in_kb}

    rows = [
        make_row("a", "x"),
        make_row("a", "x"),
        make_row("a", "y"),
        make_row("a", "z", in_kb=True),
        make_row("b", "x", score_only=True),
    ]
    gold = {("a", "r", "x"), ("a", "r", "missed")}
    heads = {head for head, _, _ in gold}
    gold_head_rows = select_evaluated_rows(rows, heads, has_test_pages=False)
    assert compute_fact_curve(gold_head_rows, gold).compute_metrics(0) == {
        "P": 0.5,
        "R": 0.5,
        "F1": 0.5,
    }
    test_page_rows = select_evaluated_rows(rows, heads, has_test_pages=True)
    assert compute_fact_curve(test_page_rows, gold).predicted_counts.tolist() == [1]
