"""Fitting of a calibration to the facts of validation heads and to review labels."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from factmill.core.ragged_arrays import Array
from factmill.evaluation.confidences import Calibration
from factmill.evaluation.precision_recall import PrecisionRecallCurve

# Review labels weigh more than KB labels, whose negatives are only unlabelled.
REVIEW_WEIGHT = 10
# Both classes are required, because rejections alone do not determine the error rate.
MIN_REVIEWS_PER_CLASS = 5
# Below this coverage, an incomplete KB's labels measure its incompleteness more than precision.
MIN_KB_COVERAGE = 0.6
# The regularization strength towards the identity calibration, equivalent to a few facts.
_PRIOR_WEIGHT = 1.0
# Bounds of `low`, `high` and log(`scale`). A larger `high` would round distinct scores to 1.
_PARAMETER_BOUNDS = [(0.05, 4), (0.05, 1.5), (-12, 12)]
_MIN_FITTED_COVERAGE = 0.05
_EPSILON = 1e-12


def estimate_kb_coverage(scores: ArrayLike, in_kb: ArrayLike) -> float:
    """Return the fraction of the n highest-scoring facts that are in the KB, for n = sum(in_kb)."""
    labels = np.asarray(in_kb, bool)
    positive_count = int(labels.sum())
    if not positive_count:
        return 0.0
    return PrecisionRecallCurve.from_scores(
        scores, labels, positive_count
    ).compute_precision_at_rank(positive_count)


def has_enough_reviews(review_labels: ArrayLike) -> bool:
    """Return whether both classes have at least `MIN_REVIEWS_PER_CLASS` labels."""
    class_counts = np.bincount(np.asarray(review_labels, int), minlength=2)
    return bool(class_counts.min() >= MIN_REVIEWS_PER_CLASS)


def fit_calibration(
    scores: ArrayLike,
    in_kb: ArrayLike,
    review_scores: ArrayLike = (),
    review_labels: ArrayLike = (),
    is_kb_complete: bool = True,
) -> Calibration:
    """Fit a beta calibration by regularized maximum likelihood.

    An incomplete KB contains a true fact with a probability called its coverage. Coverage is fixed
    at 1 unless `review_labels` show that facts are correct more often than they are in the KB.
    The labels of an incomplete KB are ignored if its estimated coverage is below `MIN_KB_COVERAGE`.
    """
    if not is_kb_complete and estimate_kb_coverage(scores, in_kb) < MIN_KB_COVERAGE:
        scores = in_kb = ()
    if not has_enough_reviews(review_labels):
        review_scores = review_labels = ()
    clipped_scores, clipped_review_scores = (
        np.clip(np.asarray(values, float), _EPSILON, 1 - _EPSILON)
        for values in (scores, review_scores)
    )
    review_weight = REVIEW_WEIGHT if len(clipped_scores) else 1

    def compute_objective(parameters: Array) -> float:
        low, high, log_scale, coverage = parameters
        calibration = Calibration(low, high, np.exp(log_scale))
        kb_loss = _compute_log_loss(coverage * calibration(clipped_scores), in_kb)
        review_loss = _compute_log_loss(calibration(clipped_review_scores), review_labels)
        penalty = np.log(low) ** 2 + np.log(high) ** 2 + log_scale**2 / 4 - 4 * np.log(coverage)
        return float(kb_loss + review_weight * review_loss + _PRIOR_WEIGHT * penalty)

    is_coverage_fixed = is_kb_complete or not len(clipped_review_scores)
    bounds = [*_PARAMETER_BOUNDS, (1 if is_coverage_fixed else _MIN_FITTED_COVERAGE, 1)]
    result = optimize.minimize(compute_objective, [1, 1, 0, 1], method="L-BFGS-B", bounds=bounds)
    # Rounding keeps stored tables independent of floating-point summation order.
    low, high, log_scale = (round(float(value), 4) for value in result.x[:3])
    return Calibration(low, high, float(np.exp(log_scale)))


def _compute_log_loss(probabilities: Array, labels: ArrayLike) -> float:
    likelihoods = np.where(np.asarray(labels, bool), probabilities, 1 - probabilities)
    return -np.log(np.maximum(likelihoods, _EPSILON)).sum()
