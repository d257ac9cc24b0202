"""Conversion of the extractors' raw scores to one confidence.

The functions use only arithmetic operators, so they accept both Spark columns and Python numbers.
"""

import math
from dataclasses import dataclass
from typing import Any

DISCOUNT_EXPONENT = 0.75
JOINED = "joined"
# The joined log-odds are a weighted sum of each extractor's log-odds and the dictionary indicator.
JOIN_WEIGHTS = {"diejob": 0.4, "docds": 0.5, "dictionary": 0.3}
JOINED_THRESHOLD = 0.5
# Bounds an extractor's odds by about this value and its inverse, so neither score alone decides.
_ODDS_SMOOTHING = 0.01


def discount_confidence(confidence: Any, document_count: Any) -> Any:
    """Divide the odds of `confidence` by `document_count ** DISCOUNT_EXPONENT`.

    This corrects for the maximum over many documents being high by chance.
    """
    return confidence / (confidence + (1 - confidence) * document_count**DISCOUNT_EXPONENT)


def join_scores(diejob_score: Any, docds_score: Any, in_dictionary: Any) -> Any:
    """Combine the scores of a DIEJOB candidate that the reader rescored. A missing score is 0."""
    odds = (
        _compute_smoothed_odds(diejob_score) ** JOIN_WEIGHTS["diejob"]
        * _compute_smoothed_odds(docds_score) ** JOIN_WEIGHTS["docds"]
        * math.e ** (in_dictionary * JOIN_WEIGHTS["dictionary"])
    )
    return odds / (odds + 1)


def center_confidence(confidence: Any, threshold: Any) -> Any:
    """Rescale the odds so that `threshold` maps to 0.5, which makes extractors comparable."""
    numerator = confidence * (1 - threshold)
    return numerator / (numerator + (1 - confidence) * threshold + 1e-300)


def _compute_smoothed_odds(confidence: Any) -> Any:
    return (confidence + _ODDS_SMOOTHING) / (1 - confidence + _ODDS_SMOOTHING)


@dataclass(frozen=True)
class Calibration:
    """Beta calibration (Kull, Silva Filho and Flach 2017), strictly increasing in the score.

    The calibrated odds are `scale * score**low / (1 - score)**high`.
    """

    low: float = 1.0
    high: float = 1.0
    scale: float = 1.0

    def __call__(self, score: Any) -> Any:
        numerator = score**self.low * self.scale
        return numerator / (numerator + (1 - score) ** self.high)
