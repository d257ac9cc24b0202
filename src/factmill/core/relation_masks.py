"""Represent sets of DIEJOB's relations as integer bitmasks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def pack_masks(flags: NDArray[Any]) -> NDArray[Any]:
    """Convert a boolean array of shape [rows, relations] to one bitmask per row."""
    return flags @ (1 << np.arange(flags.shape[1]))


def unpack_masks(masks: NDArray[Any], relation_count: int) -> NDArray[Any]:
    """Convert one bitmask per row to a boolean array of shape [rows, relation_count]."""
    return (masks[:, None] >> np.arange(relation_count)) & 1 == 1
