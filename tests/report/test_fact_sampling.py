"""Tests of the selection of the listed facts and of the review queues."""

import numpy as np
import pytest
from scipy import stats

from factmill.report import review_queues
from factmill.report.fact_sampling import EligibleFacts, select_listed_facts


def make_eligible_facts(confidences, relation_indices=0, in_kb=False, is_reviewed=False):
    columns = np.broadcast_arrays(relation_indices, confidences, in_kb, is_reviewed)
    return EligibleFacts([], *columns, row_indices=np.arange(len(confidences)))


def test_list_has_top_facts_of_each_relation_and_evenly_spaced_rows():
    indices = np.arange(10_000)
    facts = make_eligible_facts(1 - indices / 20_000, (indices >= 9990).astype(int), indices < 100)
    listed_indices = select_listed_facts(facts, 100, np.zeros(0, int))
    assert len(set(listed_indices)) == 100
    assert {*range(100, 140), *range(9990, 10_000)} <= set(listed_indices)
    assert np.diff(listed_indices).max() < 250


@pytest.mark.parametrize("limit", [1, 4, 101, 999])
def test_queues_are_listed_and_count_towards_the_limit(limit):
    facts = make_eligible_facts(np.linspace(1, 0.1, 1000))
    queues = review_queues.build_queues(facts, 0.5, limit, "seed")
    queued_indices = np.concatenate(list(queues.values()))
    listed_indices = select_listed_facts(facts, limit, queued_indices)
    assert len(listed_indices) == limit
    assert set(queued_indices) <= set(listed_indices)
    full_sample = review_queues.build_queues(facts, 0.5, 1000, "seed")["sample"]
    assert queues["sample"].tolist() == full_sample[: limit // 4].tolist()


def test_uncertain_queue_alternates_relations_and_omits_known_and_reviewed_facts():
    rows = [
        (0.2, 0, True, False),
        (0.2, 0, False, True),
        (0.21, 0, False, False),
        (0.18, 0, False, False),
        (0.25, 0, False, False),
        (0.3, 1, False, False),
        (0.1, 1, False, False),
        (0.99, 2, False, False),
    ]
    facts = make_eligible_facts(*zip(*rows, strict=True))
    assert review_queues.select_uncertain_facts(facts, 0.2, 10).tolist() == [2, 5, 3, 6, 4, 7]


def test_random_sample_prefix_is_uniform_over_new_facts_at_or_above_the_threshold():
    indices = np.arange(40)
    facts = make_eligible_facts(1 - indices / 64, indices // 30, indices < 3, indices % 2 == 0)
    samples = [review_queues.sample_new_facts(facts, 0.5, 5, str(seed)) for seed in range(600)]
    assert all(len(set(sample)) == 5 for sample in samples)
    sampled_indices, counts = np.unique(samples, return_counts=True)
    assert sampled_indices.tolist() == list(range(3, 33))
    assert stats.chisquare(counts).pvalue > 0.01
