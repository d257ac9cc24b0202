"""Derives the `sentences` table: the tokenized sentences that can take part in an entity pair."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core import schemas
from factmill.core.ragged_arrays import (
    Array,
    build_binary_array,
    build_list_array,
    build_record_batch,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
    mark_group_starts,
)
from factmill.udfs.linking import annotator
from factmill.udfs.linking.annotations import Annotations
from factmill.udfs.linking.annotator import PageAnnotator
from factmill.udfs.text.characters import SPACE
from factmill.udfs.text.tokenization import Tokens, WordTokenizer

COLUMNS = [*annotator.COLUMNS, "score_only"]
SCHEMA = schemas.drop_columns(schemas.SENTENCES, "id")
NO_PAIR = "sentences with no entity pair"
NO_TOKENS = "mentions with no tokens"
MENTION_TOO_LONG = "mentions longer than documents.max_tokens"
PAIR_TOO_DISTANT = "mention pairs in no common window of documents.max_tokens"

# A sentence with more mentions than this is a list. Each head is read with each window that
# mentions it, so a list is split into windows of a few mentions, to keep its cost linear and low.
MAX_SENTENCE_MENTIONS = 100
LIST_WINDOW_MENTIONS = 12


@dataclass
class _Windows:
    """Ranges of tokens: entire sentences, and parts of those too long for a document."""

    token_starts: Array
    token_ends: Array
    indices: Array
    """The window of each of `mentions`, in ascending order."""
    mentions: Array


@dataclass
class SentenceFinder:
    """A UDF from pages to `sentences`, broadcast so that each worker builds its indexes once."""

    annotator: PageAnnotator
    tokenizer_json: str
    max_tokens: int
    pairs_cross_sentences: bool = False
    """If true, a sentence needs only one mention, provided that its page has an entity pair."""

    @cached_property
    def tokenizer(self) -> WordTokenizer:
        return WordTokenizer(self.tokenizer_json)

    def __call__(
        self, batches: Iterator[pa.RecordBatch], drop_counts: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            is_linked = batch["linked"]
            for pages in (batch.filter(is_linked), batch.filter(pc.invert(is_linked))):
                if pages.num_rows:
                    yield self._find_sentences(pages, drop_counts)

    def _find_sentences(self, pages: pa.RecordBatch, drop_counts: Counter[str]) -> pa.RecordBatch:
        annotations = self.annotator.annotate_pages(pages)
        text, sentences = annotations.normalized.text, annotations.get_sentence_indices()
        bounds = np.append(annotations.sentence_starts, len(text.string))
        has_pair = self._mark_paired_groups(
            annotations, sentences, np.arange(len(sentences)), len(bounds) - 1
        )
        has_text = np.logical_or.reduceat(text.character_classes != SPACE, bounds[:-1])
        drop_counts[NO_PAIR] += int((has_text & ~has_pair).sum())
        tokens = self.tokenizer.tokenize_text(text, np.repeat(has_pair, np.diff(bounds)), bounds)

        token_starts = np.searchsorted(tokens.ends, annotations.mentions.starts, side="right")
        token_ends = np.searchsorted(tokens.starts, annotations.mentions.ends, side="left")
        is_paired, lengths = has_pair[sentences], token_ends - token_starts
        drop_counts[NO_TOKENS] += int((is_paired & (lengths < 1)).sum())
        drop_counts[MENTION_TOO_LONG] += int((is_paired & (lengths > self.max_tokens)).sum())
        usable = np.flatnonzero(is_paired & (lengths >= 1) & (lengths <= self.max_tokens))
        token_bounds = np.searchsorted(tokens.starts, bounds)
        windows = self._split_windows(
            token_bounds, usable, sentences[usable], token_starts, token_ends, drop_counts
        )
        is_kept = self._mark_paired_groups(
            annotations, windows.indices, windows.mentions, len(windows.token_starts)
        )
        return _build_batch(pages, annotations, tokens, token_starts, token_ends, windows, is_kept)

    def _mark_paired_groups(
        self, annotations: Annotations, groups: Array, mentions: Array, group_count: int
    ) -> Array:
        """Return a mask of the groups of `mentions` that take part in an entity pair."""
        if not self.pairs_cross_sentences:
            return _mark_pairs(annotations, groups, mentions, group_count)
        text = annotations.normalized.text
        pages = text.get_segment_indices(annotations.mentions.starts)
        page_has_pair = _mark_pairs(annotations, pages, np.arange(len(pages)), len(text.starts))
        return np.bincount(groups[page_has_pair[pages[mentions]]], minlength=group_count) > 0

    def _split_windows(
        self,
        token_bounds: Array,
        mentions: Array,
        sentences: Array,
        token_starts: Array,
        token_ends: Array,
        drop_counts: Counter[str],
    ) -> _Windows:
        mention_bounds = np.searchsorted(sentences, np.arange(len(token_bounds)))
        is_list = np.diff(mention_bounds) > MAX_SENTENCE_MENTIONS
        is_split = is_list | (np.diff(token_bounds) > self.max_tokens)
        starts, ends = token_bounds[:-1].tolist(), token_bounds[1:].tolist()
        indices, members = [sentences[~is_split[sentences]]], [mentions[~is_split[sentences]]]
        for sentence in np.flatnonzero(is_split):
            inside = mentions[mention_bounds[sentence] : mention_bounds[sentence + 1]]
            cover = _cover_list if is_list[sentence] else _cover_mentions
            covered_count = previous_last = 0
            for first, last, start, end in cover(
                token_starts[inside],
                token_ends[inside],
                starts[sentence],
                ends[sentence],
                self.max_tokens,
            ):
                indices.append(np.full(last - first, len(starts)))
                members.append(inside[first:last])
                starts.append(start)
                ends.append(end)
                repeated_count = math.comb(max(previous_last - first, 0), 2)
                covered_count += math.comb(last - first, 2) - repeated_count
                previous_last = last
            drop_counts[PAIR_TOO_DISTANT] += math.comb(len(inside), 2) - covered_count
        return _Windows(
            np.array(starts), np.array(ends), np.concatenate(indices), np.concatenate(members)
        )


def _mark_pairs(
    annotations: Annotations, groups: Array, mentions: Array, group_count: int
) -> Array:
    """Return a mask of the groups that have two spans, two entities and a possible head."""
    candidates = annotations.mentions.candidates
    best = compute_offsets(candidates.counts)[annotations.mentions.clusters[mentions]]
    entities = candidates.id_indices[best]
    is_later = ~mark_group_starts(groups)
    conditions = (
        mark_group_starts(
            annotations.mentions.starts[mentions], annotations.mentions.ends[mentions]
        )
        & is_later,
        mark_group_starts(entities) & is_later,
        ~candidates.is_tail_only[best],
    )
    return np.all([np.bincount(groups[mask], minlength=group_count) for mask in conditions], axis=0)


def _cover_mentions(
    starts: Array, ends: Array, lower: int, upper: int, size: int
) -> Iterator[tuple[int, int, int, int]]:
    """Yield overlapping windows of `size` tokens, each centered on a range of mentions.

    A window is that range, followed by its range of tokens, which is within `lower` and `upper`.
    """
    max_ends = np.maximum.accumulate(ends)
    first = previous_last = 0
    while first < len(starts):
        last = int(np.searchsorted(max_ends, starts[first] + size, side="right"))
        if last > max(previous_last, first):
            padding = size - (max_ends[last - 1] - starts[first])
            start = int(np.clip(starts[first] - padding // 2, lower, upper - size))
            yield first, last, start, start + size
            previous_last = last
            first += (last - first) // 8  # A window for every mention would be quadratic work.
        first += 1


def _cover_list(
    starts: Array, ends: Array, lower: int, upper: int, size: int
) -> Iterator[tuple[int, int, int, int]]:
    """Yield `_cover_mentions`-style windows of at most `LIST_WINDOW_MENTIONS` mentions each."""
    max_ends = np.maximum.accumulate(ends)
    limits = np.searchsorted(max_ends, starts + size, side="right").tolist()
    first = last = 0
    while last < len(starts):
        last = max(min(limits[first], first + LIST_WINDOW_MENTIONS), first + 1)
        end = min(int(max_ends[last - 1]), int(starts[first]) + size)
        start = int(starts[first]) if first else max(lower, end - size)
        yield first, last, start, min(upper, start + size) if last == len(starts) else end
        first = max(last - 2, first + 1)


def _build_batch(
    pages: pa.RecordBatch,
    annotations: Annotations,
    tokens: Tokens,
    token_starts: Array,
    token_ends: Array,
    windows: _Windows,
    is_kept: Array,
) -> pa.RecordBatch:
    normalized, candidates = annotations.normalized, annotations.mentions.candidates
    mentions = windows.mentions[is_kept[windows.indices]]
    mention_counts = np.bincount(windows.indices, minlength=len(is_kept))[is_kept]
    first_tokens = windows.token_starts[is_kept].astype(np.int64)
    token_counts = windows.token_ends[is_kept].astype(np.int64) - first_tokens
    token_ids = tokens.ids[concatenate_ranges(first_tokens, token_counts)]
    token_ids = token_ids.astype(schemas.TOKEN_TYPE, copy=False)
    # The text runs from the first token to the last, or as far as a mention does.
    first_mentions = mentions[compute_offsets(mention_counts)[:-1]]
    starts = np.minimum(tokens.starts[first_tokens], annotations.mentions.starts[first_mentions])
    ends = tokens.ends[first_tokens + token_counts - 1]
    mention_rows = get_parent_indices(mention_counts)
    np.maximum.at(ends, mention_rows, annotations.mentions.ends[mentions])
    page_indices = normalized.text.get_segment_indices(starts)
    starts, ends = normalized.get_source_spans(starts, ends)
    spans = zip(page_indices.tolist(), starts.tolist(), ends.tolist(), strict=True)

    positions, candidate_indices = annotations.mentions.expand_candidates(mentions)
    mentions, rows = mentions[positions], mention_rows[positions]
    counts = np.bincount(rows, minlength=len(starts))
    ids, is_tail_only = (
        candidates.ids.take(candidate_indices),
        candidates.is_tail_only[candidate_indices],
    )
    mention_starts, mention_ends = normalized.get_source_spans(
        annotations.mentions.starts[mentions], annotations.mentions.ends[mentions]
    )
    mention_types = annotations.mentions.cluster_types[annotations.mentions.clusters[mentions]]
    # Given mentions may share a span, and then share its probability equally.
    span_indices = np.cumsum(mark_group_starts(rows, mention_starts, mention_ends)) - 1
    probabilities = candidates.probabilities[candidate_indices]
    shares = probabilities / np.maximum(np.bincount(span_indices, probabilities)[span_indices], 1)
    return build_record_batch(
        SCHEMA,
        page=pages["id"].take(page_indices),
        start=starts,
        text=[normalized.pages[page][start:end] for page, start, end in spans],
        score_only=pages["score_only"].take(page_indices),
        n_tokens=token_counts,
        token_ids=build_binary_array(token_counts * token_ids.itemsize, token_ids),
        tails_only=build_list_array(
            np.bincount(rows[is_tail_only], minlength=len(counts)), ids.filter(is_tail_only)
        ),
        entities=build_list_array(counts, ids),
        mention_types=build_list_array(counts, mention_types),
        starts=build_list_array(counts, mention_starts),
        ends=build_list_array(counts, mention_ends),
        token_starts=build_list_array(counts, token_starts[mentions] - first_tokens[rows]),
        token_ends=build_list_array(counts, token_ends[mentions] - first_tokens[rows]),
        shares=build_list_array(counts, shares.astype(np.float32)),
    )
