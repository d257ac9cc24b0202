"""Packing of each page's sentences into the overlapping windows that the page reader reads."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core import schemas
from factmill.core.ragged_arrays import (
    Array,
    align_batches_to_groups,
    build_binary_array,
    build_list_array,
    build_record_batch,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
    join_sorted_keys,
    mark_batch_group_starts,
)
from factmill.udfs.docds.packing import index_candidates
from factmill.udfs.docds.triple_index import TripleIndex

SCHEMA = schemas.drop_columns(schemas.DOCUMENTS, "id", "version")
# The cost of a window is quadratic in its mentions. A single sentence may exceed this.
MAX_WINDOW_MENTIONS = 64
# A window repeats at most this fraction of `max_tokens` from the end of the previous one.
MAX_OVERLAP_FRACTION = 0.25
PAIR_IN_NO_WINDOW = "sentence pairs in no common window of documents.max_tokens"


@dataclass
class WindowPacker:
    """A UDF from `sentences` with a `page_key` column, sorted by page and offset, to windows."""

    max_tokens: int
    relations: list[str]
    kb: TripleIndex

    def __call__(
        self, batches: Iterator[pa.RecordBatch], drop_counts: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        for sentences in align_batches_to_groups(batches, ["page"]):
            page_starts = np.flatnonzero(mark_batch_group_starts(sentences, ["page"]))
            page_sizes = np.diff(page_starts, append=len(sentences))
            # An ambiguous mention has several candidates, whose link probabilities sum to 1.
            shares = sentences["shares"]
            mention_counts = np.bincount(
                pc.list_parent_indices(shares).to_numpy(), shares.flatten().to_numpy()
            )
            starts, ends = select_windows(
                sentences["n_tokens"].to_numpy(),
                np.rint(mention_counts).astype(np.int64),
                np.repeat(page_starts + page_sizes, page_sizes),
                self.max_tokens,
            )
            overlaps = np.maximum(ends[:-1] - starts[1:], 0)
            drop_counts[PAIR_IN_NO_WINDOW] += (
                _count_pairs(page_sizes) - _count_pairs(ends - starts) + _count_pairs(overlaps)
            )
            rows = sentences.take(concatenate_ranges(starts, ends - starts))
            yield self._build_windows(rows, ends - starts)

    def _build_windows(self, rows: pa.RecordBatch, sentence_counts: Array) -> pa.RecordBatch:
        """Return a window for each run of `sentence_counts` consecutive `rows`."""
        row_windows, row_bounds = (
            get_parent_indices(sentence_counts),
            compute_offsets(sentence_counts),
        )
        token_offsets = compute_offsets(rows["n_tokens"].to_numpy())
        token_counts = np.diff(token_offsets[row_bounds])
        token_starts = token_offsets[:-1] - token_offsets[row_bounds[row_windows]]
        sentences = pa.StructArray.from_arrays(
            [rows["id"], rows["page_key"], pa.array(token_starts, pa.int32())],
            fields=list(SCHEMA.field("sentences").type.value_type),
        )
        span_rows = pc.list_parent_indices(rows["entities"]).to_numpy()
        span_windows, entities = row_windows[span_rows], rows["entities"].flatten()
        span_candidates, first_spans = index_candidates(span_windows, entities)
        candidates, candidate_windows = entities.take(first_spans), span_windows[first_spans]

        def group_by_window(window_indices: Array, values: Array | pa.Array) -> pa.Array:
            list_lengths = np.bincount(window_indices, minlength=len(sentence_counts))
            return build_list_array(list_lengths, values)

        def shift_offsets(column: str) -> pa.Array:
            offsets = rows[column].flatten().to_numpy() + token_starts[span_rows]
            return group_by_window(span_windows, offsets)

        candidate_offsets = compute_offsets(np.bincount(candidate_windows))
        head_spans = ~_mark_tail_only_spans(rows, span_rows)
        is_tail_only = np.ones(len(candidates), dtype=bool)
        is_tail_only[(candidate_offsets[span_windows] + span_candidates)[head_spans]] = False

        entity_indices = self.kb.get_entity_indices(candidates)
        kb_heads = np.flatnonzero(self.kb.mark_heads(entity_indices))
        head_positions, tails = join_sorted_keys(candidate_windows[kb_heads], candidate_windows)
        is_distinct = kb_heads[head_positions] != tails
        heads, tails = kb_heads[head_positions][is_distinct], tails[is_distinct]
        pair_indices, answers = self.kb.find_triples(entity_indices[heads], entity_indices[tails])
        answer_heads = heads[pair_indices]
        counted, relations, counts = self.kb.count_tails(entity_indices)
        tail_counts = pa.StructArray.from_arrays(
            [
                pa.array(counted - candidate_offsets[candidate_windows[counted]], pa.int32()),
                relations,
                # The cap keeps a window's version stable while a frequent head gains triples.
                pa.array(np.minimum(counts, schemas.MAX_TAIL_COUNT), pa.int32()),
            ],
            fields=list(SCHEMA.field("tail_counts").type.value_type),
        )
        score_only = rows["score_only"].take(row_bounds[:-1])
        token_bytes = np.dtype(schemas.TOKEN_TYPE).itemsize
        return build_record_batch(
            SCHEMA,
            head=[None] * len(sentence_counts),
            head_types=[[]] * len(sentence_counts),
            questions=[self.relations] * len(sentence_counts),
            score_only=score_only,
            labelled=pc.invert(score_only),
            n_tokens=token_counts,
            token_ids=build_binary_array(
                token_counts * token_bytes, rows["token_ids"].buffers()[2]
            ),
            sentences=build_list_array(sentence_counts, sentences),
            candidates=group_by_window(candidate_windows, candidates),
            candidate_types=self.kb.build_type_lists(entity_indices, np.diff(candidate_offsets)),
            candidate_names=group_by_window(
                candidate_windows, _extract_mention_texts(rows, span_rows, first_spans)
            ),
            tails_only=group_by_window(
                candidate_windows[is_tail_only], candidates.filter(is_tail_only)
            ),
            span_candidates=group_by_window(span_windows, span_candidates),
            span_starts=shift_offsets("token_starts"),
            span_ends=shift_offsets("token_ends"),
            span_shares=group_by_window(span_windows, rows["shares"].flatten()),
            span_types=group_by_window(span_windows, rows["mention_types"].flatten()),
            answers=group_by_window(candidate_windows[answer_heads], answers),
            answer_heads=group_by_window(
                candidate_windows[answer_heads], candidates.take(answer_heads)
            ),
            tail_counts=group_by_window(candidate_windows[counted], tail_counts),
        )


def select_windows(
    token_counts: Array, mention_counts: Array, page_ends: Array, max_tokens: int
) -> tuple[Array, Array]:
    """Return the start and end sentence indices of windows that cover every sentence.

    The arguments have an element for each sentence. `page_ends` is the end index of its page.
    """
    token_offsets, mention_offsets = compute_offsets(token_counts), compute_offsets(mention_counts)
    token_limits = np.searchsorted(token_offsets, token_offsets[:-1] + max_tokens, "right")
    mention_limits = np.searchsorted(
        mention_offsets, mention_offsets[:-1] + MAX_WINDOW_MENTIONS, "right"
    )
    longest_ends = np.minimum(np.minimum(token_limits, mention_limits) - 1, page_ends)
    longest_ends = np.maximum(longest_ends, np.arange(len(token_counts)) + 1)
    # For each end, the earliest start that has a short overlap and whose window passes that end.
    next_starts = np.maximum(
        np.searchsorted(token_offsets, token_offsets - MAX_OVERLAP_FRACTION * max_tokens),
        np.searchsorted(longest_ends, np.arange(len(token_offsets)), "right"),
    )
    next_starts = np.maximum(
        next_starts,
        np.searchsorted(
            mention_offsets, mention_offsets - MAX_OVERLAP_FRACTION * MAX_WINDOW_MENTIONS
        ),
    )
    starts, start = [], 0
    while start < len(token_counts):
        starts.append(start)
        start = next_starts[longest_ends[start]]
    return np.array(starts), longest_ends[starts]


def _count_pairs(group_sizes: Array) -> int:
    return int((group_sizes * (group_sizes - 1) // 2).sum())


def _mark_tail_only_spans(rows: pa.RecordBatch, span_rows: Array) -> Array:
    """Return a mask of the mentions whose entity is in their sentence's `tails_only`."""
    entities = pa.concat_arrays([rows["entities"].flatten(), rows["tails_only"].flatten()])
    row_indices = np.append(span_rows, pc.list_parent_indices(rows["tails_only"]).to_numpy())
    keys = row_indices << 32 | entities.dictionary_encode().indices.to_numpy()
    return np.isin(keys[: len(span_rows)], keys[len(span_rows) :])


def _extract_mention_texts(rows: pa.RecordBatch, span_rows: Array, spans: Array) -> pa.Array:
    row_indices, texts = span_rows[spans], rows["text"].to_pylist()
    starts, ends = (
        rows[name].flatten().to_numpy()[spans] - rows["start"].to_numpy()[row_indices]
        for name in ("starts", "ends")
    )
    ranges = zip(row_indices.tolist(), starts.tolist(), ends.tolist(), strict=True)
    return pa.array([texts[row][start:end] for row, start, end in ranges], pa.string())
