import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from page_windows import make_window

from factmill.models.page_reader.combination import EvidenceCombiner, compute_maximum_of_others
from factmill.models.page_reader.constraints import RuleIndex, mine_constraints
from factmill.models.page_reader.parameters import Rule

IN, HAS, SPOUSE, INVERSE_IN, INVERSE_HAS, INVERSE_SPOUSE = range(6)


def test_mining_finds_inverse_symmetric_transitive_and_functional_relations():
    windows = []
    for index in range(20):
        a, b, c, d, e = (f"{letter}{index}" for letter in "ABCDE")
        triples = [(a, "in", b), (b, "in", c), (d, "spouse", e), (e, "spouse", d), (c, "has", b)]
        triples += [(a, "in", c)] * (index < 15)
        windows += [make_window(f"{a} {b} {c} . {d} {e}", triples)] * 2  # Pairs count once.
    rules, functionality = mine_constraints(windows, 3)
    confidences = {(rule.path, rule.relation): rule.confidence for rule in rules}
    assert confidences[(IN, IN), IN] == 15 / (20 + 5)
    assert confidences[(INVERSE_HAS,), IN] == 20 / (20 + 5)
    assert confidences[(INVERSE_SPOUSE,), SPOUSE] == pytest.approx(40 / (40 + 5), abs=1e-4)
    assert not confidences.keys() & {((INVERSE_IN,), IN), ((IN,), IN)}
    assert functionality == pytest.approx([25 / 41, 20 / 21, 40 / 41], abs=1e-4)


@settings(max_examples=40)
@given(st.integers(0, 1000))
def test_rule_strengths_match_enumeration_of_paths(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.uniform(0.2, 1, (4, 4, 3)) * (rng.random((4, 4, 3)) < 0.4)
    probabilities[range(4), range(4)] = 0
    paths = [*itertools.product(range(6), repeat=1), *itertools.product(range(6), repeat=2)]
    rules = [
        Rule(p, r, rng.uniform(0.1, 0.9)) for p in paths for r in range(3) if rng.random() < 0.2
    ]
    expected = np.zeros_like(probabilities)
    for rule in rules:
        for nodes in itertools.permutations(range(4), len(rule.path) + 1):
            strength = rule.confidence
            for edge, (source, target) in zip(rule.path, itertools.pairwise(nodes), strict=True):
                strength *= probabilities[
                    (source, target, edge) if edge < 3 else (target, source, edge - 3)
                ]
            cell = nodes[0], nodes[-1], rule.relation
            expected[cell] = max(expected[cell], strength)
    strengths, _, _ = RuleIndex(rules, 3, is_kb_complete=True).infer_facts(probabilities)
    np.testing.assert_allclose(strengths, expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 3, 2), (2, 2, 1)])
@pytest.mark.parametrize("axis", range(3))
def test_maximum_of_others_matches_deleting_each_element(shape, axis):
    values = np.random.default_rng(0).integers(0, 4, shape) / 4
    columns = [np.delete(values, index, axis).max(axis, initial=0) for index in range(shape[axis])]
    np.testing.assert_array_equal(compute_maximum_of_others(values, axis), np.stack(columns, axis))


def test_score_of_a_fact_does_not_depend_on_its_own_triple():
    rules = [Rule((IN, IN), IN, 0.5), Rule((INVERSE_HAS,), IN, 0.5), Rule((INVERSE_IN,), HAS, 0.5)]
    triples = [("A", "in", "B"), ("B", "in", "C"), ("C", "has", "A")]
    logits, scores = np.random.default_rng(0).normal(size=(3, 3, 3)), []
    logits[range(3), range(3)] = -1e4
    for kb in (triples, [*triples, ("A", "in", "C")]):
        window = make_window("A B C", kb, rules=rules)
        scores.append(EvidenceCombiner(window.parameters).combine_evidence(window, logits).scores)
    assert scores[0][0, 2, IN] == scores[1][0, 2, IN]
    assert scores[0][2, 0, HAS] < scores[1][2, 0, HAS]


def test_relation_conflicts_with_the_others_that_it_does_not_imply():
    probabilities = np.zeros((2, 2, 3))
    probabilities[0, 1] = 0.8, 0, 0.3
    rules = RuleIndex([Rule((IN,), HAS, 0.75)], 3, is_kb_complete=True)
    conflicts = rules.compute_conflicts(probabilities)
    assert conflicts[0, 1] == pytest.approx([0.3, 0.3, 0.8])
    assert not conflicts[1, 0].any()
