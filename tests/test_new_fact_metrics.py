import pytest
from benchmarks.new_fact_metrics import GoldPages


def make_fact(tail, **changes):
    defaults = {"in_kb": False, "optional": False, "head_in_kb": True, "same_sentence": True}
    return {"relation": "r", "head": ["The Head"], "tail": [tail]} | defaults | changes


def make_row(tail, confidence, **changes):
    defaults = {"page": "p", "relation": "r", "head_name": "head", "in_kb": False, "tail_start": 0}
    return defaults | {"tail_name": tail, "tail_text": tail, "confidence": confidence} | changes


def test_metrics_match_a_worked_example():
    facts = [
        make_fact("a"),
        make_fact("b", same_sentence=False),
        make_fact("c", in_kb=True),
        make_fact("d", optional=True),
        make_fact("e", head_in_kb=False),
        make_fact("f"),
    ]
    page = {"page": "p", "facts": facts, "judged": [{"relation": "r", "start": 0, "end": 9}]}
    ignored_rows = [make_row("d", 1), make_row("x", 1, tail_start=9), make_row("x", 1, in_kb=True)]
    # The second row repeats the first, and the third is in the KB under another name.
    rows = [
        make_row("A.", 0.9),
        make_row("a", 0.8),
        make_row("c", 0.7),
        make_row("b", 0.6),
        make_row("e", 0.2),
    ]
    metrics = GoldPages([page]).compute_metrics(rows + ignored_rows, 0.5)
    expected = {
        "P": 0.5,
        "R": 0.5,
        "AP": (1 + 2 / 4 + 3 / 5) / 4,
        "Cross-sentence": 1,
        "New head": 0,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
