"""Precision-recall curves and the metrics derived from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass
class PrecisionRecallCurve:
    """A precision-recall curve with one point per distinct score, in descending order."""

    thresholds: NDArray[Any]
    predicted_counts: NDArray[Any]
    """The number of predictions that score at least each threshold."""
    correct_counts: NDArray[Any]
    """The number of correct predictions that score at least each threshold."""
    gold_count: int
    """The number of true answers, including those that were not predicted."""

    @classmethod
    def from_scores(
        cls, scores: ArrayLike, is_correct: ArrayLike, gold_count: int
    ) -> PrecisionRecallCurve:
        """Build the curve of the predictions with the given `scores` and `is_correct` labels."""
        negated_scores, point_indices, counts = np.unique(
            -np.asarray(scores, dtype=float), return_inverse=True, return_counts=True
        )
        labels = np.asarray(is_correct, dtype=float)
        hit_counts = np.bincount(point_indices, labels, minlength=len(counts))
        return cls(-negated_scores, np.cumsum(counts), np.cumsum(hit_counts), gold_count)

    @property
    def precision(self) -> NDArray[Any]:
        return self.correct_counts / self.predicted_counts

    @property
    def recall(self) -> NDArray[Any]:
        return self.correct_counts / max(self.gold_count, 1)

    def compute_auc(self) -> float:
        """Return the area under the curve, computed as average precision."""
        return float(np.sum(self.precision * np.diff(self.recall, prepend=0)))

    def compute_precision_at_rank(self, rank: int) -> float:
        """Return the precision of the top `rank` predictions, interpolating across tied scores."""
        correct_count = np.interp(
            rank, np.append(0, self.predicted_counts), np.append(0, self.correct_counts)
        )
        return float(correct_count / rank)

    def compute_metrics(self, threshold: float) -> dict[str, float]:
        """Return the precision, recall and F1 of the predictions scoring at least `threshold`."""
        point_count = int(np.sum(self.thresholds >= threshold))
        predicted_count = self.predicted_counts[point_count - 1] if point_count else 0
        correct_count = self.correct_counts[point_count - 1] if point_count else 0
        return {
            "P": float(correct_count / max(predicted_count, 1)),
            "R": float(correct_count / max(self.gold_count, 1)),
            "F1": float(2 * correct_count / max(predicted_count + self.gold_count, 1)),
        }

    def compute_reliability_bins(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Return the count, mean score and precision of each non-empty score bin.

        Bins have a width of 0.1, and the bin below 0.1 is excluded.
        """
        counts, hit_counts = (
            np.diff(self.predicted_counts, prepend=0),
            np.diff(self.correct_counts, prepend=0),
        )
        bin_indices = np.minimum(self.thresholds * 10, 9).astype(int)
        bin_counts, score_sums, bin_hits = (
            np.bincount(bin_indices, weights, 10)[1:]
            for weights in (counts, counts * self.thresholds, hit_counts)
        )
        is_non_empty = bin_counts > 0
        sizes = bin_counts[is_non_empty]
        return sizes, score_sums[is_non_empty] / sizes, bin_hits[is_non_empty] / sizes

    def compute_calibration_error(self) -> float:
        """Return the expected calibration error of the predictions that score at least 0.1."""
        counts, mean_scores, precisions = self.compute_reliability_bins()
        return float(counts @ np.abs(mean_scores - precisions) / max(counts.sum(), 1))

    def find_best_threshold(self) -> float:
        """Return the threshold that maximizes F1, as the midpoint of the two adjacent scores."""
        if not self.correct_counts.any():
            return 0.5
        best_index = int(np.argmax(self.correct_counts / (self.predicted_counts + self.gold_count)))
        next_score = np.append(self.thresholds, 0)[best_index + 1]
        return float((self.thresholds[best_index] + next_score) / 2)
