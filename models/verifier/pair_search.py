"""An active search for the mention pairs that state a relation.

The entailment model can read only a small fraction of the pairs. A linear classifier is trained on
its answers so far, and proposes the pairs of the next round.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from factmill.core.ragged_arrays import Array, mark_group_starts
from factmill.models.verifier.mention_pairs import MentionPairs
from factmill.models.verifier.template_selection import STATED_LOG_ODDS

ROUND_SIZE = 48
# The search ends once this many consecutive rounds have too few positives.
_MAX_UNPRODUCTIVE_ROUNDS, _MIN_POSITIVE_FRACTION = 2, 0.1
# The prior log-odds of a pair are these multiples of its relevance and of its log distance.
_RELEVANCE_WEIGHT, _DISTANCE_WEIGHT = 4.0, -0.5
_NOISE_SCALE = 0.5


def search_pairs(
    pairs: MentionPairs,
    features: sparse.csr_array,
    relevance: Array,
    is_candidate: Array,
    is_triple: Array,
    score_indices: Callable[[Array], Array],
    max_pairs: int,
    generator: np.random.Generator,
) -> tuple[Array, Array]:
    """Return the indices of up to `max_pairs` candidates, and their results of `score_indices`."""
    priors = _RELEVANCE_WEIGHT * relevance + _DISTANCE_WEIGHT * np.log1p(pairs.distances)
    matrix = sparse.hstack([features, priors[:, None]], format="csr")
    is_available, triples = is_candidate & ~is_triple, np.flatnonzero(is_triple)
    indices, scores, unproductive_count = np.zeros(0, np.int64), np.zeros(0), 0
    while (
        len(indices) < max_pairs
        and is_available.any()
        and unproductive_count < _MAX_UNPRODUCTIVE_ROUNDS
    ):
        labels = np.append(scores >= STATED_LOG_ODDS, np.ones(len(triples), bool))
        priorities = priors + generator.gumbel(scale=_NOISE_SCALE, size=len(pairs))
        if labels.any():
            # Nearly all pairs are negative, so a random sample stands for those that were not read.
            background = generator.integers(len(pairs), size=4 * ROUND_SIZE)
            rows = np.concatenate([indices, triples, background])
            weights = _fit_weights(matrix[rows], np.pad(labels, (0, len(background))))
            priorities += matrix @ weights - priors / 2
        selected = _select_round(pairs, np.flatnonzero(is_available), priorities)[
            : max_pairs - len(indices)
        ]
        round_scores = score_indices(selected)
        is_available[selected] = False
        indices, scores = np.append(indices, selected), np.append(scores, round_scores)
        is_productive = (round_scores >= STATED_LOG_ODDS).mean() >= _MIN_POSITIVE_FRACTION
        unproductive_count = 0 if is_productive else unproductive_count + 1
    return indices, scores


def _fit_weights(rows: sparse.csr_array, labels: Array) -> Array:
    columns = np.unique(rows.indices)
    weights = np.zeros(rows.shape[1])
    weights[columns] = LogisticRegression(max_iter=200).fit(rows[:, columns], labels).coef_[0]
    return weights


def _select_round(pairs: MentionPairs, candidates: Array, priorities: Array) -> Array:
    """Return the `candidates` with the highest priorities, at most one from each sentence."""
    sentences = pairs.mention_sentences[pairs.heads[candidates]]
    starts = np.flatnonzero(mark_group_starts(sentences))
    maximums = np.repeat(
        np.maximum.reduceat(priorities[candidates], starts), np.diff(starts, append=len(candidates))
    )
    best = candidates[priorities[candidates] == maximums]
    selected: Array = best[np.argsort(-priorities[best])[:ROUND_SIZE]]
    return selected
