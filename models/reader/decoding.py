"""Convert span scores to fact confidences (Eq. 5), with each fact's best span on each page."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from factmill.core import schemas
from factmill.core.ragged_arrays import compute_offsets, mark_group_starts
from factmill.models.reader.batches import Batch
from factmill.models.reader.model import compute_grouped_logsumexp
from factmill.models.reader.spans import Spans
from factmill.models.reader.vocabulary import TAIL_PSEUDOCOUNT, Vocabulary


@dataclass
class Links:
    """The entity linking results of a batch."""

    pair_probabilities: Tensor
    """[B, Q, K]: the probability that the span refers to its tail and its sentence to the head."""
    page_groups: Tensor
    """[B, K]: the group index of each span, with one group for each (candidate, page) pair."""


@dataclass
class Confidences:
    """[B, Q, K] tensors that describe the fact of each span."""

    document_level: Tensor
    page_level: Tensor
    best_span_mask: Tensor
    """True for the highest-scoring span of each fact on each page."""


def compute_links(
    inputs: pa.RecordBatch, spans: Spans, batch: Batch, vocabulary: Vocabulary
) -> Links:
    """Compute the link probabilities and the page groups of the spans in `batch`."""
    tail_spans, (rows, columns) = spans.tail_spans, spans.tail_coordinates
    tail_sentences = spans.sentence_indices[tail_spans]
    link_probabilities = spans.link_probabilities[tail_spans]
    # The reader gives entities on the same span equal scores, so tail counts act as their prior.
    priors = np.full((len(tail_spans), len(vocabulary.relations)), TAIL_PSEUDOCOUNT)
    ambiguous_spans = np.flatnonzero(link_probabilities < 1)
    entities = inputs["candidates"].flatten().take(spans.tail_entity_indices[ambiguous_spans])
    for span_index, entity in zip(ambiguous_spans.tolist(), entities.to_pylist(), strict=True):
        for relation, count in vocabulary.tail_counts.get(entity, {}).items():
            priors[span_index, vocabulary.relation_to_index[relation]] += count
    type_mask = batch.type_mask.numpy()[rows, :, spans.candidate_indices[tail_spans] + 1]
    question_priors = np.take_along_axis(priors, batch.relations.numpy()[rows], 1)
    weights = question_priors * type_mask * link_probabilities[:, None]

    # Normalize the weights over the entities that have the same token range.
    is_range_start = mark_group_starts(spans.starts[tail_spans], spans.ends[tail_spans])
    range_totals = np.add.reduceat(weights, np.flatnonzero(is_range_start))
    tail_probabilities = weights / (range_totals[np.cumsum(is_range_start) - 1] + 1e-30)
    head_probabilities = np.zeros(len(spans.sentences))
    head_sentences = spans.sentence_indices[spans.head_spans]
    head_probabilities[head_sentences] = spans.link_probabilities[spans.head_spans]
    pair_probabilities = np.zeros((*batch.relations.shape, batch.span_starts.shape[1]), np.float32)
    pair_probabilities[rows, :, columns] = (
        tail_probabilities * head_probabilities[tail_sentences, None]
    )

    sentence_pages = spans.sentences.field("page_key").dictionary_encode().indices.to_numpy()
    group_keys = spans.tail_entity_indices << 32 | sentence_pages[tail_sentences]
    _, group_indices = np.unique(group_keys, return_inverse=True)
    row_minimums = np.minimum.reduceat(group_indices, compute_offsets(spans.tail_span_counts)[:-1])
    page_groups = np.zeros(batch.span_starts.shape, dtype=np.int64)
    page_groups[rows, columns] = 1 + group_indices - row_minimums[rows]
    return Links(torch.from_numpy(pair_probabilities), torch.from_numpy(page_groups))


def compute_confidences(scores: Tensor, batch: Batch, links: Links) -> Confidences:
    """Compute document-level and page-level confidences, without a device synchronization."""
    # In float32, high confidences would all round to 1. MPS does not support float64.
    scores = scores if scores.is_mps else scores.double()
    pair_probabilities = links.pair_probabilities.to(scores.dtype)
    document_level = _compute_group_confidence(scores, pair_probabilities, batch.span_candidates)
    page_level = _compute_group_confidence(scores, pair_probabilities, links.page_groups)
    page_level = page_level.minimum(document_level)
    group_indices = links.page_groups[:, None].expand_as(scores)
    weighted_scores = scores + pair_probabilities.clamp_min(1e-30).log()
    group_maximums = torch.zeros_like(weighted_scores).scatter_reduce(
        2, group_indices, weighted_scores, "amax", include_self=False
    )
    is_maximum = weighted_scores == group_maximums.gather(2, group_indices)
    best_span_mask = is_maximum & (pair_probabilities > 0) & batch.question_mask[:, :, None]
    return Confidences(document_level, page_level, best_span_mask)


def _compute_group_confidence(scores: Tensor, pair_probabilities: Tensor, groups: Tensor) -> Tensor:
    """Return, for each span, Eq. 5 over the spans of its group: [B, Q, K].

    The result is scaled by the mean of `pair_probabilities` under the weights of Eq. 9. That mean
    is 1 if the names are unambiguous.
    """
    group_indices = groups[:, None].expand_as(scores)
    group_scores = compute_grouped_logsumexp(scores, groups, scores.shape[2])
    log_totals = group_scores.gather(2, group_indices)
    weighted_probabilities = (scores - log_totals).exp() * pair_probabilities
    group_means = torch.zeros_like(scores).scatter_add(2, group_indices, weighted_probabilities)
    span_means = group_means.gather(2, group_indices).clamp_max(1)
    return torch.sigmoid(log_totals - scores[:, :, :1]) * span_means


def count_masked_facts(spans: Spans, batch: Batch) -> int:
    """Return the number of (question, candidate) pairs that the type constraints exclude."""
    candidate_indices = np.arange(batch.type_mask.shape[2])
    is_candidate = (candidate_indices > 0) & (candidate_indices <= spans.candidate_counts[:, None])
    is_masked = ~batch.type_mask.numpy() & batch.question_mask.numpy()[:, :, None]
    return int((is_masked & is_candidate[:, None]).sum())


def decode_facts(
    inputs: pa.RecordBatch,
    spans: Spans,
    relations: pa.Array,
    confidences: Confidences,
    min_score: float,
) -> tuple[pa.Table, int]:
    """Return the `scores` rows with a page confidence of at least `min_score`, and the drop count.

    `relations` has the relation name of each of the [B, Q] questions, in row-major order.
    """
    page_level, best_span_mask = confidences.page_level.numpy(), confidences.best_span_mask.numpy()
    selected = np.nonzero(best_span_mask & (page_level >= min_score))
    rows, question_indices, span_columns = selected
    tail_indices = compute_offsets(spans.tail_span_counts)[rows] + span_columns - 1
    span_indices = spans.tail_spans[tail_indices]
    sentence_indices = spans.sentence_indices[span_indices]
    columns = [
        inputs["version"].take(rows),
        inputs["head"].take(rows),
        relations.take(rows * best_span_mask.shape[1] + question_indices),
        inputs["candidates"].flatten().take(spans.tail_entity_indices[tail_indices]),
        confidences.document_level.numpy()[selected],
        page_level[selected],
        spans.sentences.field("id").take(sentence_indices),
        spans.starts[span_indices] - spans.sentence_starts[sentence_indices],
    ]
    dropped_count = int(np.count_nonzero(best_span_mask)) - len(rows)
    scores = pa.table(columns, schema=schemas.HEAD_SCORES)
    return schemas.conform_to_schema(scores, schemas.SCORES), dropped_count
