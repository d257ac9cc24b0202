import numpy as np
import pytest
import torch
from page_windows import make_window

from factmill.models.page_reader.batches import collate_windows
from factmill.models.page_reader.combination import EvidenceCombiner
from factmill.models.page_reader.decoding import decode_window
from factmill.models.page_reader.network import PairScorer, select_evidence
from factmill.models.page_reader.parameters import Rule
from factmill.models.page_reader.windows import Window

IN, HAS = 0, 1


def decode_facts(window, logits_by_cell, min_score=0.01):
    logits = np.full(window.labels.shape, -20.0)
    for cell, value in logits_by_cell.items():
        logits[cell] = value
    first_mentions = np.unique(window.clusters, return_index=True)[1]
    mentions = first_mentions[np.stack(np.indices(logits.shape)[:2], axis=3)]
    scores, dropped_count = decode_window(
        window, logits, mentions, EvidenceCombiner(window.parameters), min_score
    )
    return {(r["head"], r["relation"], r["tail"]): r for r in scores.to_pylist()}, dropped_count


def make_batch(*windows):
    states = [
        torch.randn(len(w.token_ids) + 2, 8, generator=torch.Generator().manual_seed(0))
        for w in windows
    ]
    return collate_windows(windows, states)


def test_cross_sentence_fact_locates_both_mentions_and_counts_the_rest():
    window = make_window("x A x . x x B 7")
    facts, dropped_count = decode_facts(window, {(0, 1, HAS): 5, (2, 0, HAS): 5})
    [fact] = facts.values()  # The number cannot be a head.
    first, second = (sentence["id"] for sentence in window.row["sentences"])
    assert (fact["head_sentence"], fact["head_token_start"]) == (first, 1)
    assert (fact["sentence"], fact["token_start"], fact["inferred_from"]) == (second, 2, None)
    assert dropped_count == 2 * 2 * 3 - 1


def test_inferred_fact_cites_its_premises_and_a_stated_fact_cites_none():
    rules = [Rule((IN, 3 + HAS), HAS, 0.6)]
    window = make_window("A B C", [("A", "in", "B")], rules=rules)
    facts, _ = decode_facts(window, {(2, 1, HAS): 6, (0, 2, HAS): -1})
    assert facts["A", "has", "C"]["inferred_from"] == "A | in | B (KB); C | has | B (extracted)"
    facts, _ = decode_facts(window, {(2, 1, HAS): 6, (0, 2, HAS): 6})
    assert facts["A", "has", "C"]["inferred_from"] is None


def test_ambiguous_tail_is_resolved_by_the_kb_or_else_by_type():
    facts, _ = decode_facts(make_window("A B/C"), {(0, 1, HAS): 20})
    assert [fact["confidence"] for fact in facts.values()] == pytest.approx([0.5, 0.5])
    facts, _ = decode_facts(make_window("A B/C", [("A", "has", "C")]), {(0, 1, HAS): 20})
    assert list(facts) == [("A", "has", "C")]
    typed = make_window("A B/C", types={"B": ["town"], "C": ["film"]}, tail_types={"has": ["town"]})
    assert list(decode_facts(typed, {(0, 1, HAS): 20}, 0.1)[0]) == [("A", "has", "B")]


def test_chance_that_both_mentions_are_one_entity_lowers_the_confidence():
    facts, _ = decode_facts(make_window("A A/B"), {(0, 1, HAS): 20})
    assert {key: fact["confidence"] for key, fact in facts.items()} == {
        ("A", "has", "B"): pytest.approx(0.5)
    }


def test_type_violation_lowers_a_logit_without_removing_it():
    scorer, options = PairScorer(8, 0, 3).eval(), {"types": {"B": ["film"]}}
    plain, _ = scorer(make_batch(make_window("A B", **options)))
    constrained, _ = scorer(make_batch(make_window("A B", tail_types={"has": ["town"]}, **options)))
    assert (constrained - plain)[1:3].flatten().tolist() == pytest.approx(
        [0, -6, 0, 0, 0, 0], abs=1e-5
    )


def test_logits_ignore_padding_and_aggregate_mention_pairs():
    torch.manual_seed(0)
    scorer = PairScorer(8, 0, 3).eval()
    short, long = make_window("A x B . A x"), make_window("C x x D E . x x C F x 7 x")
    logits, pair_logits = scorer(make_batch(short))
    torch.testing.assert_close(scorer(make_batch(long, short))[0][-4:], logits)
    # The mention pairs are (A, B), (B, A), (B, second A) and (second A, B).
    torch.testing.assert_close(logits[1], pair_logits[[0, 3]].logsumexp(dim=0))


def test_evidence_prefers_one_sentence_unless_another_pair_is_much_stronger():
    batch = make_batch(make_window("A x B . A x"))
    pair_logits = torch.zeros(4, 3)
    pair_logits[3] = torch.tensor([-1, 0.5, 2])
    assert select_evidence(pair_logits, batch)[1].tolist() == [[0, 1], [0, 1], [2, 1]]


@pytest.mark.parametrize("text", ["x A x", "A/B x", "7 x 8"])
def test_window_with_no_pair_trains_and_yields_no_fact(text):
    window = make_window(text)
    batch = make_batch(window)
    logits, pair_logits = PairScorer(8, 0, 3)(batch)
    logits.sum().backward()
    assert select_evidence(pair_logits, batch).shape == (window.pair_mask.size, 3, 2)
    assert decode_facts(window, {}) == ({}, 0)


def test_scorer_inputs_do_not_reveal_which_entities_the_kb_has():
    known = make_window("A x B . C x 7", [("A", "in", "B"), ("A", "has", "7")])
    changes = {"candidates": ["new:A", "new:B", "C", "8"], "tails_only": ["new:B"]}
    changes |= {"answers": [], "answer_heads": [], "tail_counts": []}
    unknown = Window(known.row | changes, known.vocabulary)
    torch.testing.assert_close(vars(make_batch(known)), vars(make_batch(unknown)))
