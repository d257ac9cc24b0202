import numpy as np
import pytest
import torch
from page_windows import make_window
from scipy.special import expit

from factmill.models.page_reader import calibration


def test_label_loss_is_the_negative_log_likelihood_of_a_positive_unlabelled_label():
    logits, coverage = torch.linspace(-8, 8, 9, dtype=torch.float64), 0.6
    for label, missing_rate in ((True, 1 - coverage), (False, 1 - coverage), (False, 0)):
        probabilities = logits.sigmoid()
        likelihoods = probabilities if label else 1 - (1 - missing_rate) * probabilities
        losses = calibration.compute_label_loss(
            logits, torch.tensor(label), torch.tensor(missing_rate).log()
        )
        torch.testing.assert_close(losses, -likelihoods.log(), atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("coverages", [(0.85, 0.6), (0.15, 0.3)])
def test_fit_recovers_each_relations_coverage_and_calibrates_missing_facts(coverages):
    rng, count = np.random.default_rng(0), 20_000
    scores, relations = rng.normal(-2, 6, count), rng.integers(2, size=count)
    is_true = rng.random(count) < expit(0.6 * scores - 0.5)
    in_kb = is_true & (rng.random(count) < np.array(coverages)[relations])
    facts = calibration.ValidationFacts(
        scores, in_kb, relations, np.zeros(count, int), np.ones(count)
    )
    fitted = calibration.fit_calibration(facts, 2, is_kb_complete=False)
    estimates = expit(np.array(fitted.relation_coverage) + fitted.degree_coverage[0])
    assert estimates == pytest.approx(coverages, abs=0.04)
    confidences = expit(fitted.slope * scores + fitted.bias + np.log(1 - estimates[relations]))
    for selected in (~in_kb & (confidences >= 0.5), ~in_kb & (confidences < 0.5)):
        assert confidences[selected].mean() == pytest.approx(is_true[selected].mean(), abs=0.03)


def test_fit_estimates_coverage_by_the_heads_degree():
    rng, count = np.random.default_rng(0), 20_000
    scores, classes = rng.normal(0, 6, count), rng.integers(3, size=count)
    coverages = np.array([0.3, 0.6, 0.9])
    in_kb = rng.random(count) < expit(scores) * coverages[classes]
    facts = calibration.ValidationFacts(
        scores, in_kb, np.zeros(count, int), classes, np.ones(count)
    )
    fitted = calibration.fit_calibration(facts, 1, is_kb_complete=False)
    estimates = expit(fitted.relation_coverage[0] + np.array(fitted.degree_coverage))
    assert estimates == pytest.approx(coverages, abs=0.04)


def test_importance_weights_correct_for_undersampled_negatives():
    rng, count = np.random.default_rng(0), 20_000
    scores = rng.normal(-3, 4, count)
    in_kb = rng.random(count) < expit(scores)
    rows = np.flatnonzero(in_kb | (rng.random(count) < 0.2))
    zeros, weights = np.zeros(len(rows), int), np.where(in_kb[rows], 1.0, 5.0)
    facts = calibration.ValidationFacts(scores[rows], in_kb[rows], zeros, zeros, weights)
    fitted = calibration.fit_calibration(facts, 1, is_kb_complete=True)
    assert (fitted.slope, fitted.bias) == pytest.approx((1, 0), abs=0.1)


def test_confidence_conditions_on_absence_only_where_the_kb_could_have_the_fact():
    window = make_window("A B new:C", [("A", "has", "B")])
    confidences = calibration.compute_confidences(window, np.zeros((3, 3, 3)))[:, :, 0]
    # With p = c = 1/2, P(true | not in KB) = (1/4) / (3/4).
    assert confidences[0, 1] == pytest.approx(1 / 3)
    assert confidences[0, 2] == confidences[2, 0] == pytest.approx(expit(-1))
