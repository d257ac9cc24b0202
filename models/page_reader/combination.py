"""Combination of the pair scorer's logits with the evidence of the KB's constraints.

No feature of a fact depends on whether the KB has that fact, so the KB can validate the result.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from factmill.core.ragged_arrays import Array
from factmill.models.page_reader.constraints import Paths, RuleIndex
from factmill.models.page_reader.parameters import PageParameters
from factmill.models.page_reader.windows import Window

# The weight of each feature, in units of the scorer's logit.
FEATURE_WEIGHTS = {
    "kb_rule": 3.8,
    "extracted_rule": 1.9,
    "other_kb_tail": -0.3,
    "other_tail": -1.2,
    "other_head": -1.1,
    "other_relation": -1.5,
    "reversed": -2.6,
    "other_sentence": -0.8,
}
RULE_FEATURES = "kb_rule", "extracted_rule"
# A relation is only as functional as this power of its fraction of heads with one tail, because an
# incomplete KB has one tail for many heads that really have several.
_FUNCTIONALITY_EXPONENT = 4


@dataclass
class CombinedScores:
    """[E, E, R] arrays about the facts of a window."""

    scores: Array
    rule_terms: Array
    """The part of `scores` that is due to rules."""
    derivations: Array
    """The index in `paths` of each fact's strongest derivation."""
    paths: Paths


class EvidenceCombiner:
    def __init__(self, parameters: PageParameters) -> None:
        self._weights = parameters.feature_weights
        self._functionality = np.array(parameters.functionality) ** _FUNCTIONALITY_EXPONENT
        self._rules = RuleIndex(
            parameters.rules, len(self._functionality), parameters.is_kb_complete
        )

    def combine_evidence(self, window: Window, logits: Array) -> CombinedScores:
        """Return the scores of `window`, whose facts have the scorer's [E, E, R] `logits`."""
        features, derivations, paths = self.compute_features(window, logits)
        terms = {name: weight * features[name] for name, weight in self._weights.items()}
        rule_terms = np.sum([terms[name] for name in RULE_FEATURES], axis=0)
        return CombinedScores(sum(terms.values(), logits), rule_terms, derivations, paths)

    def compute_features(
        self, window: Window, logits: Array
    ) -> tuple[dict[str, Array], Array, Paths]:
        """Return features that broadcast to [E, E, R], and the derivations of the rules."""
        labels, extracted = window.labels, expit(logits)
        probabilities = np.maximum(extracted, labels)
        kb_strengths, _, _ = self._rules.infer_facts(labels)
        strengths, derivations, paths = self._rules.infer_facts(probabilities)
        in_sentence = np.zeros((len(window.links), len(window.sentence_starts)), np.float32)
        in_sentence[window.clusters, window.mention_sentences] = 1
        features = {
            "kb_rule": kb_strengths,
            "extracted_rule": strengths,
            "other_kb_tail": (window.tail_counts[:, None] > labels) * self._functionality,
            "other_tail": compute_maximum_of_others(extracted, 1) * self._functionality,
            "other_head": compute_maximum_of_others(extracted, 0),
            "other_relation": self._rules.compute_conflicts(probabilities),
            "reversed": probabilities.transpose(1, 0, 2) * (1 - self._rules.symmetry),
            "other_sentence": (in_sentence @ in_sentence.T == 0)[:, :, None],
        }
        return features, derivations, paths


def compute_maximum_of_others(values: Array, axis: int) -> Array:
    """Return for each of the non-negative `values` the largest other value along `axis`, or 0."""
    indices = values.argmax(axis, keepdims=True)
    others = values.copy()
    np.put_along_axis(others, indices, 0, axis)
    maximums = np.repeat(np.take_along_axis(values, indices, axis), values.shape[axis], axis)
    np.put_along_axis(maximums, indices, others.max(axis, keepdims=True), axis)
    return maximums
