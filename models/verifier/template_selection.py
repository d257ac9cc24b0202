"""Selection of the template that best separates a relation's aligned triples from other pairs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from factmill.core.ragged_arrays import Array
from factmill.models.verifier.claims import Claim
from factmill.models.verifier.entailment import PairScorer
from factmill.models.verifier.mention_pairs import MentionPairs

# Text that states a fact has higher log-odds than this. Text that makes it plausible has lower.
STATED_LOG_ODDS = 2.5
# Of the last two templates, one that the text states more often rejects fewer true facts.
_STATED_WEIGHT = 0.5
# Successive halving: the number of templates in each round, and of positive and of negative claims.
_ROUNDS = (None, 3), (4, 8), (2, 20)
# The distance in tokens at which a pair is half as likely to be sampled as an adjacent one.
_HALF_DISTANCE = 8


@dataclass
class Trial:
    """A template, and its log-odds of entailment on the claims that it has been tried on."""

    template: str
    positives: Array
    negatives: Array

    @property
    def separation(self) -> float:
        """The difference between the mean entailment probabilities, at a temperature of 2."""
        positive, negative = (
            expit(scores / 2).sum() / max(len(scores), 1)
            for scores in (self.positives, self.negatives)
        )
        return float(positive - negative)

    @property
    def stated_fraction(self) -> float:
        """An estimate of the fraction of the triples whose sentence states the template."""
        return float(expit(self.positives - STATED_LOG_ODDS).sum() / max(len(self.positives), 1))


def sample_claims(
    pairs: MentionPairs, is_triple: Array, generator: np.random.Generator
) -> tuple[list[Claim], list[Claim]]:
    """Return claims of distinct triples, and as many claims that resemble them and are no triple.

    Near mentions are preferred, because their sentence is more likely to state the triple.
    """
    priorities = pairs.distances * np.log(2) / _HALF_DISTANCE - generator.gumbel(size=len(pairs))
    order = np.argsort(priorities)
    aligned = order[is_triple[order]]
    positives = aligned[np.sort(np.unique(pairs.keys[aligned], return_index=True)[1])][
        : _ROUNDS[-1][1]
    ]
    others, negatives = order[~is_triple[order]], []
    for rank, index in enumerate(positives):
        # Every second negative shares the positive's head mention or its tail mention, if one does.
        is_similar = pairs.signatures[others] == pairs.signatures[index]
        is_neighbor = (pairs.heads[others] == pairs.heads[index]) | (
            pairs.tails[others] == pairs.tails[index]
        )
        if len(others):
            position = (2 * is_similar + (is_neighbor & bool(rank % 2))).argmax()
            negatives.append(others[position])
            others = np.delete(others, position)
    return [pairs.get_claim(i) for i in positives], [pairs.get_claim(i) for i in negatives]


def select_template(
    templates: Mapping[str, float],
    positives: list[Claim],
    negatives: list[Claim],
    score_pairs: PairScorer,
) -> Trial:
    """Return the best of `templates`, which map to the prior that is added to their separation."""
    trials = [Trial(text, np.zeros(0), np.zeros(0)) for text in templates]
    tried_count = 0
    for template_count, claim_count in _ROUNDS:
        trials = trials[:template_count]
        new_positives = positives[tried_count:claim_count]
        claims = new_positives + negatives[tried_count:claim_count]
        scores = score_pairs(
            [claim.build_pair(trial.template) for trial in trials for claim in claims]
        )
        for trial, row in zip(trials, scores.reshape(len(trials), len(claims)), strict=True):
            trial.positives = np.append(trial.positives, row[: len(new_positives)])
            trial.negatives = np.append(trial.negatives, row[len(new_positives) :])
        trials.sort(key=lambda trial: -trial.separation - templates[trial.template])
        tried_count = claim_count
    return max(
        trials,
        key=lambda t: t.separation + templates[t.template] + _STATED_WEIGHT * t.stated_fraction,
    )
