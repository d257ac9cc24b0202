import pytest

from factmill.evaluation.confidences import discount_confidence
from factmill.evaluation.reviews import read_review_labels
from factmill.inference.local_udfs import apply_udf
from factmill.udfs.facts.fact_merging import INPUT_SCHEMA, FactMerger


def merge_pages(confidences_by_page, page_count, reads_pages=True, is_verified=False):
    defaults = {"group": 0, "head": "A", "relation": "r", "tail": "B", "extractor": "docds"}
    defaults |= dict.fromkeys(["in_kb_by_id", "in_kb_by_name", "in_dictionary"], False)
    defaults |= dict.fromkeys(["sentence_start", "tail_start", "tail_end"], 0)
    rows = [
        defaults
        | {
            "page": page,
            "page_confidence": value,
            "confidence": discount_confidence(value, page_count),
        }
        for page, value in confidences_by_page
    ]
    merger = FactMerger({"docds": 0.5}, False, read_review_labels([]), reads_pages, is_verified)
    [fact] = apply_udf(merger, rows, INPUT_SCHEMA)
    return fact["score"], [record["page_confidence"] for record in fact["evidence"]]


def test_odds_of_pages_are_summed_and_discounted():
    # Two windows of page p overlap. The odds are (4 + 1) / 16 ** 0.75.
    score, page_confidences = merge_pages([("p", 0.8), ("p", 0.6), ("q", 0.5)], 16)
    assert score == pytest.approx(5 / 13)
    assert page_confidences == pytest.approx([5 / 13, 5 / 13])


def test_agreeing_pages_raise_the_fact_but_not_each_page():
    pages = [(page, 0.5) for page in "abcdefghijklmnop"]
    assert merge_pages(pages, 16) == (pytest.approx(2 / 3), [0.5] * 16)
    assert merge_pages(pages, 16, reads_pages=False)[0] == pytest.approx(1 / 9)


def test_verified_pages_reach_the_threshold_only_if_one_of_them_does():
    pages = [(page, 0.4) for page in "abcdefghijklmnop"]
    assert merge_pages(pages, 16)[0] == pytest.approx(4 / 7)
    assert merge_pages(pages, 16, is_verified=True)[0] == pytest.approx(0.4)
    assert merge_pages([*pages, ("a", 0.6)], 16, is_verified=True)[0] > 4 / 7
