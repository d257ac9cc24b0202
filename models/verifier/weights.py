"""The verifier's influence on each relation, fitted to the KB's aligned triples."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.special import expit, logit

from factmill.core.metadata import RelationVerifier
from factmill.core.ragged_arrays import Array
from factmill.models.verifier.template_selection import Trial

# With fewer aligned triples, the KB cannot assess a template.
MIN_TRIPLES = 3
# At this log-odds of entailment, the reader's confidence is unchanged.
NEUTRAL_LOG_ODDS = 1.0
# The entailment model rarely exceeds this, so a candidate that needs more is not verified.
MAX_LOG_ODDS = 5.5
MAX_WEIGHT = 0.35
# Two Gaussians with one variance have a log-likelihood ratio whose slope is the difference of their
# means over that variance. This is its inverse, reduced because the reader sees the same evidence.
_WEIGHT_PER_LOG_ODDS = 0.07
# A template is reliable if it reaches this separation. If this fraction of the templates are, the
# model suits the corpus, and all are used.
_MIN_SEPARATION, _MIN_RELIABLE_FRACTION = 0.2, 1 / 3
# If a smaller fraction of the triples is stated, the reader has learned co-occurrence, so the
# required log-odds rise at this rate, or twice that for an unreliable template, to this maximum.
_SUFFICIENT_STATED_FRACTION, _REQUIREMENT_RATE, MAX_REQUIRED_LOG_ODDS = 0.65, 10, 4
# Negated and hypothetical statements are below this.
_MAX_NEGATED_LOG_ODDS = -1.5
_REJECTION_TEMPERATURE, _MAX_REJECTED_FACTOR = 3, 0.49


def is_tested(trial: Trial) -> bool:
    return min(len(trial.positives), len(trial.negatives)) >= MIN_TRIPLES


def is_reliable(trial: Trial) -> bool:
    """Return whether the KB supports `trial`'s template. An untested one has been configured."""
    return not is_tested(trial) or trial.separation >= _MIN_SEPARATION


def fit_relations(
    trials: Mapping[str, Trial], configured: Collection[str], is_kb_complete: bool = False
) -> dict[str, RelationVerifier]:
    """Return the parameters of each relation in `trials`."""
    tested = list(filter(is_tested, trials.values()))
    has_enough_reliable = sum(map(is_reliable, tested)) >= _MIN_RELIABLE_FRACTION * len(tested)
    relations = {}
    for name, trial in trials.items():
        weight, stated_fraction = MAX_WEIGHT, 1.0
        if is_tested(trial):
            difference = trial.positives.mean() - trial.negatives.mean()
            weight = np.clip(_WEIGHT_PER_LOG_ODDS * difference, 0, MAX_WEIGHT)
            stated_fraction = trial.stated_fraction
        rate = _REQUIREMENT_RATE * (1 if is_reliable(trial) else 2)
        required = rate * (_SUFFICIENT_STATED_FRACTION - stated_fraction)
        required = round(float(np.clip(required, 0, MAX_REQUIRED_LOG_ODDS)), 2)
        # A complete KB has taught the reader with certain negatives that co-occurrence is no fact.
        required = _MAX_NEGATED_LOG_ODDS if is_kb_complete else required
        is_used = has_enough_reliable or is_reliable(trial)
        relations[name] = RelationVerifier(
            template=trial.template,
            is_configured=name in configured,
            is_reliable=is_reliable(trial),
            weight=round(float(weight), 2) if is_used else 0,
            required_log_odds=required if is_used else None,
        )
    return relations


def get_min_confidence(relation: RelationVerifier) -> float:
    """Return the lowest confidence that verification can raise to the threshold of 0.5."""
    if relation.required_log_odds is None:
        return np.inf
    return float(expit(-relation.weight * (MAX_LOG_ODDS - NEUTRAL_LOG_ODDS)))


def combine_confidences(
    confidences: Array,
    log_odds: Array,
    relations: Sequence[RelationVerifier],
    is_one_sentence: Array,
) -> Array:
    """Return the confidences of verified facts. The arguments are parallel.

    A fact below its relation's required log-odds is at least halved, and more if it is negated.
    The model often entails a fact between two unrelated sentences, so those cannot raise it.
    """
    weights = np.array([relation.weight for relation in relations])
    is_rejected = log_odds < np.array([relation.required_log_odds for relation in relations])
    terms = np.minimum(
        weights * (log_odds - NEUTRAL_LOG_ODDS), np.where(is_one_sentence, np.inf, 0)
    )
    combined: Array = expit(logit(confidences) + terms)
    factors = expit(np.minimum(log_odds - _MAX_NEGATED_LOG_ODDS, 0) / _REJECTION_TEMPERATURE)
    return combined * np.where(is_rejected, np.minimum(factors, _MAX_REJECTED_FACTOR), 1)
