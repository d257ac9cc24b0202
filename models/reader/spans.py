"""The mention spans of a batch of encoder inputs, as flat arrays."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from factmill.core.ragged_arrays import (
    Array,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
)
from factmill.core.schemas import HEAD_SPAN


def get_list_lengths(column: pa.ListArray) -> Array:
    """Return the length of each list in `column`."""
    return column.value_lengths().to_numpy()


class Spans:
    """Span and sentence positions, as indices into the concatenated document tokens.

    The concatenation has no prompts and no padding.
    """

    def __init__(self, inputs: pa.RecordBatch) -> None:
        self.token_counts = inputs["n_tokens"].to_numpy()
        self.document_offsets = compute_offsets(self.token_counts)[:-1]
        self.sentences = inputs["sentences"].flatten()
        self.sentence_starts = self.sentences.field("token_start").to_numpy() + np.repeat(
            self.document_offsets, get_list_lengths(inputs["sentences"])
        )
        self.candidate_counts = get_list_lengths(inputs["candidates"])

        # These arrays have one element for each span, including the head spans.
        self.row_indices = get_parent_indices(get_list_lengths(inputs["span_starts"]))
        self.candidate_indices = inputs["span_candidates"].flatten().to_numpy()
        self.link_probabilities = inputs["span_shares"].flatten().to_numpy()
        span_offsets = self.document_offsets[self.row_indices]
        self.starts = inputs["span_starts"].flatten().to_numpy() + span_offsets
        self.ends = inputs["span_ends"].flatten().to_numpy() + span_offsets
        self.sentence_indices = self._find_sentence_indices(self.starts)

        self.head_spans = np.flatnonzero(self.candidate_indices == HEAD_SPAN)
        self.tail_spans = np.flatnonzero(self.candidate_indices != HEAD_SPAN)
        tail_rows = self.row_indices[self.tail_spans]
        self.tail_span_counts = np.bincount(tail_rows, minlength=len(inputs))
        # The (row, column) of each tail span in a [B, K] array, whose column 0 is NA.
        tail_columns = concatenate_ranges(
            np.ones_like(self.tail_span_counts), self.tail_span_counts
        )
        self.tail_coordinates = tail_rows, tail_columns
        # The index of each tail span's entity in the flattened candidates of the batch.
        self.tail_entity_indices = (
            compute_offsets(self.candidate_counts)[tail_rows]
            + self.candidate_indices[self.tail_spans]
        )

    def _find_sentence_indices(self, positions: Array) -> Array:
        """Return the index of the sentence that contains each token position."""
        return np.searchsorted(self.sentence_starts, positions, side="right") - 1

    def get_token_positions(self, span_indices: Array) -> tuple[Array, Array]:
        """Return the token positions that the spans cover, and the span index of each position."""
        lengths = self.ends[span_indices] - self.starts[span_indices]
        return concatenate_ranges(self.starts[span_indices], lengths), np.repeat(
            span_indices, lengths
        )

    @cached_property
    def nearest_heads(self) -> tuple[Array, Array]:
        """For each token, the nearest head span in its sentence and the signed distance from it."""
        positions = np.arange(self.token_counts.sum())
        next_head = np.searchsorted(self.starts[self.head_spans], positions, side="right")
        # [2, tokens]: the head spans before and after each token.
        neighbors = self.head_spans[
            np.clip([next_head - 1, next_head], 0, len(self.head_spans) - 1)
        ]
        distances = positions - np.clip(positions, self.starts[neighbors], self.ends[neighbors] - 1)
        token_sentences = self._find_sentence_indices(positions)
        is_other_sentence = self.sentence_indices[neighbors] != token_sentences
        nearest = np.where(is_other_sentence, len(positions), np.abs(distances)).argmin(axis=0)
        return neighbors[nearest, positions], distances[nearest, positions]
