"""Collate encoder inputs into padded tensors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.nn.functional import pad

from factmill.core.ragged_arrays import (
    Array,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
)
from factmill.core.schemas import TOKEN_TYPE
from factmill.models.reader.encoder_inputs import get_input_lengths
from factmill.models.reader.spans import Spans, get_list_lengths
from factmill.models.reader.vocabulary import Vocabulary

# Indices into the indicator embedding.
NO_INDICATOR, CANDIDATE_INDICATOR, HEAD_INDICATOR = range(3)
# A token's signed distance from the head is bucketed by these bounds. Bucket 0 is for prompts.
_POSITIVE_DISTANCE_BOUNDS = np.array([1, 2, 3, 4, 6, 9, 14, 22, 36])
_DISTANCE_BOUNDS = np.concatenate([1 - _POSITIVE_DISTANCE_BOUNDS[::-1], _POSITIVE_DISTANCE_BOUNDS])
DISTANCE_BUCKET_COUNT = len(_DISTANCE_BOUNDS) + 2
_TOKEN_FIELDS = (
    "token_ids",
    "attention_mask",
    "segment_ids",
    "indicators",
    "distance_buckets",
    "token_entities",
)
_SPAN_FIELDS = "span_starts", "span_ends", "span_heads", "span_candidates", "link_probabilities"


@dataclass
class Batch:
    """Tensors of B inputs, L tokens, Q questions, K spans and C candidates.

    Span 0 and candidate 0 are NA. Q is 1 in `per_question` mode, and otherwise the number of
    relations.
    """

    token_ids: Tensor
    attention_mask: Tensor
    segment_ids: Tensor
    indicators: Tensor
    distance_buckets: Tensor
    token_entities: Tensor
    """[B, L], like the preceding fields: each token's row index in `type_weights`."""
    type_weights: Tensor
    """The weight of each type embedding, with rows for no entity, the heads and the candidates."""
    span_starts: Tensor
    span_ends: Tensor
    """[B, K]: the positions of the first and the last token of each span."""
    span_heads: Tensor
    """[B, K]: the position of the first token of the nearest head mention."""
    span_candidates: Tensor
    """[B, K]: the candidate index of each span."""
    link_probabilities: Tensor
    """[B, K]: the linker's probability that the span refers to its candidate; 0 for padding."""
    relations: Tensor
    question_mask: Tensor
    """[B, Q]: each question's relation index, and whether the document has that question."""
    type_mask: Tensor
    """[B, Q, C]: whether the candidate's types satisfy the relation's tail type constraint."""
    answers: Tensor
    """[B, Q, C]: whether the candidate is an answer. NA is the answer if no candidate is."""


def collate_batch(
    inputs: pa.RecordBatch, vocabulary: Vocabulary, spans: Spans | None = None
) -> Batch:
    """Convert `inputs` to padded tensors. Pass `spans` if they are already computed."""
    spans = spans or Spans(inputs)
    candidate_type_mask, type_weights = _collate_types(inputs, spans, vocabulary)
    arrays = {
        **_collate_tokens(inputs, spans, vocabulary),
        **_collate_spans(inputs, spans),
        **_collate_questions(inputs, spans, candidate_type_mask, vocabulary),
        "type_weights": type_weights,
    }
    return Batch(**{name: torch.from_numpy(array) for name, array in arrays.items()})


def pad_batch(batch: Batch, max_length: int) -> Batch:
    """Pad dimensions to fixed multiples, without padding past `max_length` tokens.

    This changes no score. It reduces the number of distinct matrix multiplication shapes, for each
    of which oneDNN compiles and caches a kernel at a cost in time and memory.
    """
    length, span_count = batch.token_ids.shape[1], batch.span_starts.shape[1]
    padding_sizes = dict.fromkeys(_TOKEN_FIELDS, min(-length % 8, max(0, max_length - length)))
    padding_sizes |= dict.fromkeys(_SPAN_FIELDS, -span_count % 4)
    padded = {name: pad(getattr(batch, name), (0, size)) for name, size in padding_sizes.items()}
    type_weights = pad(batch.type_weights, (0, 0, 0, -len(batch.type_weights) % 32))
    return replace(batch, **padded, type_weights=type_weights)


def _scatter_values(
    shape: tuple[int, ...], indices: Any, values: Any, dtype: Any = np.int64
) -> Array:
    """Return an array that has `values` at `indices` and zero elsewhere."""
    array = np.zeros(shape, dtype)
    array[indices] = values
    return array


def _collate_tokens(
    inputs: pa.RecordBatch, spans: Spans, vocabulary: Vocabulary
) -> dict[str, Array]:
    """Return the [B, L] fields of `Batch`."""
    template, lengths = vocabulary.template, get_input_lengths(inputs)
    shape, columns = (len(inputs), lengths.max()), np.arange(lengths.max())
    prompt_mask = columns < get_list_lengths(inputs["prompt"])[:, None]
    attention_mask = columns < lengths[:, None]
    document_mask = ~prompt_mask & (columns < lengths[:, None] - 1)
    token_ids = np.where(attention_mask, template.last, template.padding)
    token_ids[prompt_mask] = inputs["prompt"].flatten().to_numpy()
    token_ids[document_mask] = np.frombuffer(b"".join(inputs["token_ids"].to_pylist()), TOKEN_TYPE)

    span_entities = 1 + spans.row_indices
    span_entities[spans.tail_spans] = 1 + len(inputs) + spans.tail_entity_indices
    indicators, token_entities = np.zeros((2, spans.token_counts.sum()), np.int64)
    # In the paper only candidates have an indicator, and the question identifies the head.
    has_head_indicator = vocabulary.enriched or not vocabulary.patterns
    for span_indices, indicator in (
        (spans.tail_spans, CANDIDATE_INDICATOR),
        (spans.head_spans, HEAD_INDICATOR if has_head_indicator else NO_INDICATOR),
    ):
        positions, token_spans = spans.get_token_positions(span_indices)
        indicators[positions] = indicator
        token_entities[positions] = span_entities[token_spans]
    _, head_distances = spans.nearest_heads
    distance_buckets = 1 + np.searchsorted(_DISTANCE_BOUNDS, head_distances, side="right")
    return {
        "token_ids": token_ids,
        "attention_mask": attention_mask,
        "segment_ids": ~prompt_mask * (template.document_segment if vocabulary.patterns else 0),
        "indicators": _scatter_values(shape, document_mask, indicators),
        "distance_buckets": _scatter_values(shape, document_mask, distance_buckets),
        "token_entities": _scatter_values(shape, document_mask, token_entities),
    }


def _collate_spans(inputs: pa.RecordBatch, spans: Spans) -> dict[str, Array]:
    """Return the [B, K] fields of `Batch`."""
    shape = len(inputs), int(spans.tail_span_counts.max()) + 1
    coordinates, tail_spans = spans.tail_coordinates, spans.tail_spans
    # Converts a position in the concatenated documents to a position in its input.
    shifts = (get_list_lengths(inputs["prompt"]) - spans.document_offsets)[coordinates[0]]
    nearest_head_spans, _ = spans.nearest_heads
    head_spans = nearest_head_spans[spans.starts[tail_spans]]
    link_probabilities = _scatter_values(
        shape, coordinates, spans.link_probabilities[tail_spans], np.float32
    )
    link_probabilities[:, 0] = 1
    candidate_indices = spans.candidate_indices[tail_spans] + 1
    return {
        "span_starts": _scatter_values(shape, coordinates, spans.starts[tail_spans] + shifts),
        "span_ends": _scatter_values(shape, coordinates, spans.ends[tail_spans] + shifts - 1),
        "span_heads": _scatter_values(shape, coordinates, spans.starts[head_spans] + shifts),
        "span_candidates": _scatter_values(shape, coordinates, candidate_indices),
        "link_probabilities": link_probabilities,
    }


def _collate_types(
    inputs: pa.RecordBatch, spans: Spans, vocabulary: Vocabulary
) -> tuple[Array, Array]:
    """Return a [candidates, relations] mask of satisfied type constraints, and `type_weights`."""
    head_types, candidate_types = inputs["head_types"], inputs["candidate_types"].flatten()
    # `candidate_types` is empty if the KB has no types. The extra list is for tokens of no entity.
    missing_count = spans.candidate_counts.sum() - len(candidate_types)
    empty_lists = pa.array([[]] * (1 + missing_count), head_types.type)
    entity_types = pa.concat_arrays([empty_lists[:1], head_types, candidate_types, empty_lists[1:]])
    type_mask, type_weights = vocabulary.encode_types(entity_types)
    return type_mask[1 + len(inputs) :], type_weights


def _collate_questions(
    inputs: pa.RecordBatch, spans: Spans, candidate_type_mask: Array, vocabulary: Vocabulary
) -> dict[str, Array]:
    """Return the [B, Q] and [B, Q, C] fields of `Batch`."""
    row_count, relation_count = len(inputs), len(vocabulary.relations)
    shape = row_count, relation_count, spans.candidate_counts.max() + 1
    candidate_rows = get_parent_indices(spans.candidate_counts)
    candidate_columns = concatenate_ranges(
        np.ones_like(spans.candidate_counts), spans.candidate_counts
    )
    type_mask = np.ones(shape, dtype=bool)
    type_mask[candidate_rows, :, candidate_columns] = candidate_type_mask

    # Look up each answer among the candidates by a 64-bit (row, entity) key.
    answer_records = inputs["answers"].flatten()
    answer_rows = get_parent_indices(get_list_lengths(inputs["answers"]))
    candidates = inputs["candidates"].flatten().dictionary_encode()
    candidate_keys = candidate_rows << 32 | candidates.indices.to_numpy()
    answer_entities = pc.index_in(answer_records.field("tail"), candidates.dictionary).to_numpy()
    answer_keys = answer_rows << 32 | answer_entities
    flat_indices = pc.index_in(answer_keys, pa.array(candidate_keys)).to_numpy()
    answer_columns = flat_indices - compute_offsets(spans.candidate_counts)[answer_rows] + 1
    answer_relations = vocabulary.get_relation_indices(answer_records.field("relation"))
    answers = _scatter_values(shape, (answer_rows, answer_relations, answer_columns), True, bool)
    answers[:, :, 0] = ~answers.any(axis=2)

    question_rows = get_parent_indices(get_list_lengths(inputs["questions"]))
    question_relations = vocabulary.get_relation_indices(inputs["questions"].flatten())
    question_mask = _scatter_values(shape[:2], (question_rows, question_relations), True, bool)
    if vocabulary.patterns:
        relations = question_relations[:, None].astype(np.int64)
    else:
        relations = np.tile(np.arange(relation_count), (row_count, 1))
    question_indices = np.arange(row_count)[:, None], relations
    return {
        "relations": relations,
        "question_mask": question_mask[question_indices],
        "type_mask": type_mask[question_indices],
        "answers": answers[question_indices],
    }
