"""Estimation of the KB's coverage, and conversion of scores to P(true | not in KB).

A true fact is in the KB with a probability c, the coverage. For p = P(true) = sigmoid(z),
P(in KB) = c * p, and P(true | not in KB) = sigmoid(z + log(1 - c)).
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, log_expit, logit
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from factmill.core.ragged_arrays import Array
from factmill.models.page_reader.parameters import (
    DEGREE_BOUNDS,
    PRIOR_COVERAGE,
    CalibrationParameters,
)
from factmill.models.page_reader.windows import Window

# The mean and the standard deviation of each parameter's Gaussian prior. The likelihood hardly
# distinguishes a low coverage from a weak reader, so the priors matter even with much data.
_SLOPE_PRIOR, _BIAS_PRIOR = (0.75, 0.2), (0.5, 1.0)
_MIN_SLOPE = 0.1
_COVERAGE_DEVIATION, _RELATION_DEVIATION, _DEGREE_DEVIATION = 0.5, 0.3, 0.3
# Nothing can validate the pairs that the KB cannot have. The KB's entities are more often arguments
# of facts, and more often detected correctly, than other mentions, so only these fractions of the
# fitted slope and bias are applied to those pairs, with this offset.
_UNCOVERED_SLOPE_FRACTION, _UNCOVERED_BIAS_FRACTION, _UNCOVERED_OFFSET = 0.9, 0.5, -0.6
# Nor can the verifier's labels validate a reader that has learned their errors.
_LABELLED_SLOPE, _LABELLED_BIAS = 0.47, -1.0


@dataclass
class ValidationFacts:
    """Parallel arrays of candidate facts whose heads were held out of training."""

    scores: Array
    in_kb: Array
    relations: Array
    degree_classes: Array
    weights: Array
    """The importance weight of each fact's window."""


def compute_label_loss(logits: Tensor, labels: Tensor, log_missing_rates: Tensor) -> Tensor:
    """Return -log P(`labels`), omitting the term -log(c). `log_missing_rates` is log(1 - c)."""
    unlabelled_loss = softplus(logits) - softplus(logits + log_missing_rates)
    return torch.where(labels, softplus(-logits), unlabelled_loss)


def get_coverage_logits(calibration: CalibrationParameters) -> Array:
    """Return the logit of the coverage, by degree class and relation."""
    logits: Array = np.add.outer(calibration.degree_coverage, calibration.relation_coverage)
    return logits


def get_degree_classes(window: Window) -> Array:
    """Return [E]: each cluster's index in `DEGREE_BOUNDS`."""
    return np.searchsorted(DEGREE_BOUNDS[1:], window.tail_counts.sum(axis=1), side="right")


def get_log_missing_rates(window: Window, coverage_logits: Array) -> Array:
    """Return [E, 1, R]: log(1 - c) for each head, given `get_coverage_logits`."""
    rates: Array = log_expit(-coverage_logits[get_degree_classes(window), None])
    return rates


def fit_calibration(
    facts: ValidationFacts, relation_count: int, is_kb_complete: bool
) -> CalibrationParameters:
    """Return the maximum a posteriori parameters."""
    sizes = [1, 1, 1, relation_count, len(DEGREE_BOUNDS)]
    deviations = (
        _SLOPE_PRIOR[1],
        _BIAS_PRIOR[1],
        _COVERAGE_DEVIATION,
        _RELATION_DEVIATION,
        _DEGREE_DEVIATION,
    )
    means = _SLOPE_PRIOR[0], _BIAS_PRIOR[0], logit(PRIOR_COVERAGE), 0, 0
    prior_means, prior_deviations = (
        torch.from_numpy(np.repeat(values, sizes)) for values in (means, deviations)
    )
    standardized = torch.zeros_like(prior_means, requires_grad=True)
    scores, in_kb, relations, degree_classes, weights = map(torch.from_numpy, vars(facts).values())

    def get_parameters() -> tuple[Tensor, ...]:
        return (prior_means + prior_deviations * standardized).split(sizes)

    def compute_objective() -> Tensor:
        standardized.grad = None
        slope, bias, coverage, relation_terms, degree_terms = get_parameters()
        coverage_logits = coverage + relation_terms[relations] + degree_terms[degree_classes]
        if is_kb_complete:
            coverage_logits = torch.full_like(coverage_logits, torch.inf)
        losses = compute_label_loss(slope * scores + bias, in_kb, logsigmoid(-coverage_logits))
        objective = (
            (losses * weights).sum()
            - logsigmoid(coverage_logits[in_kb]).sum()
            + standardized.square().sum() / 2
        )
        objective.backward()
        return objective

    optimizer = torch.optim.LBFGS([standardized], max_iter=100, line_search_fn="strong_wolfe")
    optimizer.step(compute_objective)
    # Rounding keeps the stored model independent of floating-point summation order.
    slope, bias, coverage, relation_terms, degree_terms = (
        values.detach().round(decimals=3) for values in get_parameters()
    )
    fitted_slope = max(float(slope), _MIN_SLOPE)
    return CalibrationParameters(
        slope=fitted_slope,
        bias=float(bias),
        relation_coverage=(coverage + relation_terms).tolist(),
        degree_coverage=degree_terms.tolist(),
        uncovered_slope=_UNCOVERED_SLOPE_FRACTION * fitted_slope,
        uncovered_bias=_UNCOVERED_BIAS_FRACTION * float(bias) + _UNCOVERED_OFFSET,
    )


def compute_confidences(window: Window, scores: Array) -> Array:
    """Return P(true | not in KB) for the facts that have the [E, E, R] `scores`.

    A complete KB can still lack the facts of score-only pages, so its covered pairs get P(true).
    """
    calibration = window.parameters.calibration
    assert calibration
    covered = calibration.slope * scores + calibration.bias
    if not window.parameters.is_kb_complete:
        covered += get_log_missing_rates(window, get_coverage_logits(calibration))
    uncovered = calibration.uncovered_slope * scores + calibration.uncovered_bias
    log_odds = np.where(window.covered_pairs[:, :, None], covered, uncovered)
    labelled = window.labelled_relations
    log_odds[:, :, labelled] = _LABELLED_SLOPE * scores[:, :, labelled] + _LABELLED_BIAS
    confidences: Array = expit(log_odds)
    return confidences
