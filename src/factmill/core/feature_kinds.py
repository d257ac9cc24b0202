"""A feature is an int32, with its kind in the high bits and its value hash in the low bits."""

import enum
from typing import Literal

VALUE_BITS = 26


class FeatureKind(enum.IntEnum):
    """The values are stored in tables and models, so new members must be appended."""

    TOKEN = 0
    AFFIX = 1
    SENTENCE = 2
    WINDOW = 3
    VERB = 4
    PATH = 5
    PHRASE = 6
    NEIGHBOUR = 7
    HEADING = 8
    LEAD_IN = 9
    SHAPE = 10
    NEGATION = 11
    KB = 12
    CONCEPT = 13
    SIBLINGS = 14


def get_feature_limit(feature_set: Literal["all", "paper"]) -> int:
    """Return the exclusive upper bound of the features in `feature_set`.

    The paper's feature kinds have the lowest values.
    """
    last_kind = FeatureKind.PATH if feature_set == "paper" else max(FeatureKind)
    return (last_kind + 1) << VALUE_BITS
