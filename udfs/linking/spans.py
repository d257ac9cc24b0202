"""Operations on arrays of half-open spans."""

import numpy as np

from factmill.core.ragged_arrays import Array, concatenate_ranges
from factmill.udfs.text.terms import Terms


def convert_to_terms(terms: Terms, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Return the span of the terms that each span of characters overlaps."""
    return np.searchsorted(terms.ends, starts, side="right"), np.searchsorted(terms.starts, ends)


def mark_overlapping_spans(
    starts: Array, ends: Array, other_starts: Array, other_ends: Array
) -> Array:
    """Return which spans overlap one of the other spans."""
    started_counts = np.searchsorted(np.sort(other_starts), ends, side="left")
    return started_counts > np.searchsorted(np.sort(other_ends), starts, side="right")


def mark_covered_positions(starts: Array, ends: Array, length: int) -> Array:
    """Return which of `length` positions are inside a span."""
    mask = np.zeros(length, dtype=bool)
    mask[concatenate_ranges(starts, ends - starts)] = True
    return mask


def count_in_spans(mask: Array, starts: Array, ends: Array) -> Array:
    """Return how many positions of `mask` are inside each span."""
    positions = np.flatnonzero(mask)
    return np.searchsorted(positions, ends) - np.searchsorted(positions, starts)


def select_longest_spans(starts: Array, ends: Array) -> Array:
    """Return the indices, in text order, of disjoint spans chosen longest first.

    Of two equal spans, the one with the lower index is chosen.
    """
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], ends[order]
    count = len(starts)
    is_clear_before = np.append(True, starts[1:] >= np.maximum.accumulate(ends)[:-1])[:count]
    is_chosen = is_clear_before & np.append(is_clear_before[1:], True)[:count]
    contested = np.flatnonzero(~is_chosen)
    contested = contested[np.argsort(starts[contested] - ends[contested], kind="stable")]
    is_taken = bytearray(int(ends.max(initial=0)))
    for index, start, end in zip(
        contested.tolist(), starts[contested].tolist(), ends[contested].tolist(), strict=True
    ):
        # A span chosen earlier is at least as long, so it cannot lie strictly inside this one.
        if not (is_taken[start] or is_taken[end - 1]):
            is_taken[start:end] = b"\x01" * (end - start)
            is_chosen[index] = True
    return order[is_chosen]
