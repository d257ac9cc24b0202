"""Cheap features of mention pairs, which decide the pairs that the entailment model reads."""

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from factmill.core.ragged_arrays import (
    Array,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
)
from factmill.core.schemas import TOKEN_TYPE
from factmill.models.verifier.mention_pairs import MentionPairs

_FEATURE_COUNT = 1 << 18
_HASH_MULTIPLIER = 2654435761
# The number of tokens before and after a mention that are features.
_CONTEXT_TOKENS = 3
_MAX_INNER_TOKENS = 12


class PairFeatures:
    def __init__(self, pairs: MentionPairs) -> None:
        self._pairs, sentences = pairs, pairs.sentences
        self._token_ids = np.frombuffer(b"".join(sentences["token_ids"].to_pylist()), TOKEN_TYPE)
        bounds = compute_offsets(
            pc.binary_length(sentences["token_ids"]).to_numpy() // self._token_ids.itemsize
        )
        offsets = bounds[pairs.mention_sentences]
        self._starts, self._ends = offsets + pairs.token_starts, offsets + pairs.token_ends
        self._left_limits = np.maximum(self._starts - _CONTEXT_TOKENS, offsets)
        self._right_limits = np.minimum(
            self._ends + _CONTEXT_TOKENS, bounds[pairs.mention_sentences + 1]
        )
        self._is_forward = self._starts[pairs.heads] < self._starts[pairs.tails]
        self._first = np.where(self._is_forward, pairs.heads, pairs.tails)
        self._last = np.where(self._is_forward, pairs.tails, pairs.heads)

    def build_matrix(self) -> sparse.csr_array:
        """Return a row of hashed features for each pair: its types, its distance and its tokens."""
        pairs, order = self._pairs, self._is_forward.astype(np.int64)
        all_rows, distances = np.arange(len(pairs)), np.log2(pairs.distances + 1).astype(np.int64)
        inner_counts = np.minimum(np.abs(pairs.heads - pairs.tails), 4)
        is_subject = np.diff(pairs.mention_sentences, prepend=-1)[pairs.heads] != 0
        groups = [
            (all_rows, values, np.ones(len(pairs)))
            for values in (
                pairs.types[pairs.heads],
                pairs.types[pairs.tails],
                pairs.signatures,
                pairs.signatures * 2 + order,
                distances * 2 + order,
                inner_counts * 2 + order,
                is_subject,
            )
        ]
        inner_ends = self._starts[self._last]
        ranges = [(np.maximum(self._ends[self._first], inner_ends - _MAX_INNER_TOKENS), inner_ends)]
        for mentions in (pairs.heads, pairs.tails):
            bounds = self._left_limits, self._starts, self._ends, self._right_limits
            ranges += [(bounds[i][mentions], bounds[i + 1][mentions]) for i in range(3)]
        for starts, ends in ranges:
            rows = get_parent_indices(ends - starts)
            tokens = self._token_ids[concatenate_ranges(starts, ends - starts)]
            groups.append((rows, tokens * 2 + order[rows], (ends - starts)[rows] ** -0.25))
        rows, columns, weights = (
            np.concatenate(arrays)
            for arrays in zip(
                *(
                    (
                        rows,
                        (values.astype(np.int64) * len(groups) + index)
                        * _HASH_MULTIPLIER
                        % _FEATURE_COUNT,
                        weights,
                    )
                    for index, (rows, values, weights) in enumerate(groups)
                ),
                strict=True,
            )
        )
        coordinates = rows.astype(np.int32), columns.astype(np.int32)
        return sparse.csr_array((weights, coordinates), (len(pairs), _FEATURE_COUNT))

    def compute_relevance(self, token_similarities: Array) -> Array:
        """Return each pair's highest similarity among the tokens in, between and next to it."""
        similarities = np.pad(token_similarities[self._token_ids], (0, 1))
        bounds = np.column_stack([self._left_limits[self._first], self._right_limits[self._last]])
        relevance: Array = np.maximum.reduceat(similarities, bounds.ravel())[::2]
        return relevance
