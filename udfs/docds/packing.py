"""Packing of a head's sentences into documents (DocDS, section 3.1)."""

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
    get_parent_indices,
    mark_batch_group_starts,
    mark_group_starts,
)
from factmill.udfs.docds.questions import QuestionBuilder

SCHEMA = schemas.drop_columns(schemas.HEAD_DOCUMENTS, "id", "version")
# Drop-count labels.
NO_CANDIDATE = "head-sentence pairs with no candidate outside the head's span"
NO_QUESTION = "head-sentence pairs whose head type matches no relation"
# Counts all input rows. The job removes it from the drop counts.
INPUT_ROWS = "head-sentence pairs"
_BUCKET_COLUMNS = ["head", "score_only", "bucket"]


@dataclass
class DocumentPacker:
    """Packs head-sentence pairs, sorted by bucket and then by rank, into documents.

    If the input has a `tail` column, that entity is the row's only candidate.
    """

    max_tokens: int
    questions: QuestionBuilder

    def __call__(
        self, batches: Iterator[pa.RecordBatch], drop_counts: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        for rows in align_batches_to_groups(batches, _BUCKET_COLUMNS):
            drop_counts[INPUT_ROWS] += rows.num_rows
            yield self._pack_rows(rows, drop_counts)

    def _pack_rows(self, rows: pa.RecordBatch, drop_counts: Counter[str]) -> pa.RecordBatch:
        row_indices = get_parent_indices(rows["entities"].value_lengths().to_numpy())
        entities = rows["entities"].flatten()
        starts, ends, link_probabilities = (
            rows[name].flatten().to_numpy() for name in ("token_starts", "token_ends", "shares")
        )

        def mark_entity_mentions(column: str) -> Array:
            return pc.equal(entities, rows[column].take(row_indices)).to_numpy(zero_copy_only=False)

        is_head, is_candidate = _classify_mentions(
            row_indices, starts, ends, link_probabilities, mark_entity_mentions("head")
        )
        head_types = rows["mention_types"].flatten().to_numpy()[is_head]
        type_masks = np.zeros(rows.num_rows, dtype=np.int64)
        np.bitwise_or.at(type_masks, row_indices[is_head], 1 << head_types)
        has_question = self.questions.has_questions(rows["head"], type_masks)
        if "tail" in rows.column_names:
            is_candidate &= mark_entity_mentions("tail")
        has_candidate = np.bincount(row_indices[is_candidate], minlength=rows.num_rows) > 0
        drop_counts[NO_QUESTION] += int((~has_question).sum())
        drop_counts[NO_CANDIDATE] += int((has_question & ~has_candidate).sum())
        is_kept = has_question & has_candidate

        sentence_lengths = rows["n_tokens"].to_numpy()[is_kept]
        bucket_indices = np.cumsum(mark_batch_group_starts(rows, _BUCKET_COLUMNS))[is_kept]
        token_starts = _pack_sentences(
            sentence_lengths, mark_group_starts(bucket_indices), self.max_tokens
        )
        is_document_start = token_starts == 0
        document_indices = np.cumsum(is_document_start) - 1
        first_rows = np.flatnonzero(is_kept)[is_document_start]

        def sum_weights_by_document(indices: Array, weights: Array | None = None) -> Array:
            return np.bincount(indices, weights, minlength=len(first_rows)).astype(np.int64)

        spans = np.flatnonzero((is_head | is_candidate) & is_kept[row_indices])
        span_sentences = (np.cumsum(is_kept) - 1)[row_indices[spans]]
        span_documents = document_indices[span_sentences]
        span_offsets = token_starts[span_sentences]
        is_tail = is_candidate[spans]
        tail_entities, tail_documents = entities.take(spans[is_tail]), span_documents[is_tail]
        candidate_indices, first_occurrences = index_candidates(tail_documents, tail_entities)
        span_candidates = np.full(len(spans), schemas.HEAD_SPAN)
        span_candidates[is_tail] = candidate_indices
        candidate_counts = sum_weights_by_document(tail_documents[first_occurrences])
        candidates = build_list_array(candidate_counts, tail_entities.take(first_occurrences))

        sentences = pa.StructArray.from_arrays(
            [rows["sentence"].filter(is_kept), rows["page_key"].filter(is_kept), token_starts],
            fields=list(SCHEMA.field("sentences").type.value_type),
        )
        # `take` copies the values into one contiguous buffer.
        token_ids = rows["token_ids"].take(np.flatnonzero(is_kept))
        byte_counts = sum_weights_by_document(
            document_indices, pc.binary_length(token_ids).to_numpy()
        )
        span_counts = sum_weights_by_document(span_documents)
        heads, score_only = rows["head"].take(first_rows), rows["score_only"].take(first_rows)
        # Pages may give the same new head different types.
        document_masks = np.zeros(len(first_rows), dtype=np.int64)
        np.bitwise_or.at(document_masks, document_indices, type_masks[is_kept])
        return build_record_batch(
            SCHEMA,
            head=heads,
            score_only=score_only,
            n_tokens=sum_weights_by_document(document_indices, sentence_lengths),
            token_ids=build_binary_array(byte_counts, token_ids.buffers()[2]),
            sentences=build_list_array(sum_weights_by_document(document_indices), sentences),
            candidates=candidates,
            span_candidates=build_list_array(span_counts, span_candidates),
            span_starts=build_list_array(span_counts, starts[spans] + span_offsets),
            span_ends=build_list_array(span_counts, ends[spans] + span_offsets),
            span_shares=build_list_array(span_counts, link_probabilities[spans]),
            **self.questions.build_columns(heads, document_masks, score_only, candidates),
        )


def _classify_mentions(
    row_indices: Array, starts: Array, ends: Array, link_probabilities: Array, links_to_head: Array
) -> tuple[Array, Array]:
    """Return a mask of the head mentions and a mask of the candidate mentions.

    The head mentions of a row are those with the head's highest link probability. Other entities
    on the same spans are not candidates, because a span would then be paired with itself.
    """
    max_probabilities = np.zeros(len(row_indices), dtype=link_probabilities.dtype)
    np.maximum.at(max_probabilities, row_indices[links_to_head], link_probabilities[links_to_head])
    is_head = links_to_head & (link_probabilities == max_probabilities[row_indices])
    span_indices = np.cumsum(mark_group_starts(row_indices, starts, ends)) - 1
    is_on_head_span = np.bincount(span_indices, is_head)[span_indices] > 0
    return is_head, ~links_to_head & ~is_on_head_span


def _pack_sentences(lengths: Array, is_bucket_start: Array, max_tokens: int) -> Array:
    """Pack sentences greedily into documents, and return each one's offset in its document."""
    token_starts, token_count = [], 0
    for length, starts_bucket in zip(lengths.tolist(), is_bucket_start.tolist(), strict=True):
        if starts_bucket or token_count + length > max_tokens:
            token_count = 0
        token_starts.append(token_count)
        token_count += length
    return np.array(token_starts, dtype=np.int32)


def index_candidates(document_indices: Array, entities: pa.Array) -> tuple[Array, Array]:
    """Index each document's distinct `entities` in order of appearance.

    Return each mention's index within its document, and the positions of the first occurrences.
    """
    entity_indices = entities.dictionary_encode().indices.to_numpy()
    pair_keys = pa.array(document_indices * (len(entities) + 1) + entity_indices)
    pair_indices = pair_keys.dictionary_encode().indices.to_numpy()
    first_occurrences = np.flatnonzero(mark_group_starts(np.maximum.accumulate(pair_indices)))
    document_offsets = compute_offsets(np.bincount(document_indices[first_occurrences]))
    return pair_indices - document_offsets[document_indices], first_occurrences
