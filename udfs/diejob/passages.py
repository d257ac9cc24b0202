"""Build the reader's documents from DIEJOB's items, for the joined extractor.

A passage is one sentence or one bullet list, prefixed with its page title and headings. The title
is the head, and the items are the candidates, identified by their keys.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Encoding, Tokenizer

from factmill.core import schemas
from factmill.core.ragged_arrays import align_batches_to_groups
from factmill.resources.tokenizer import load_tokenizer

SCHEMA = schemas.drop_columns(schemas.HEAD_DOCUMENTS, "id", "version")
# The input has one row per item. The items of one sentence or bullet list have the same `unit`.
INPUT_COLUMNS = [
    *("unit", "head", "title", "heading", "subheading", "lead_in", "score_only"),
    *("sentence", "sentence_start", "key", "tail_start", "tail_end", "answers"),
]
SORT_COLUMNS = ["unit", "sentence_start", "tail_start", "tail_end"]
INVALID_CANDIDATE_LENGTH = "candidates with no tokens or too many for documents.max_tokens"
_MAX_TITLE_TOKENS = 12

Row = dict[str, Any]


@dataclass
class PassageBuilder:
    """A UDF that maps items, sorted by `SORT_COLUMNS`, to rows of `documents`."""

    tokenizer_json: str
    max_tokens: int
    relations: list[str]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.tokenizer_json)

    def __call__(
        self, batches: Iterator[pa.RecordBatch], drop_counts: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        for batch in align_batches_to_groups(batches, ["unit"]):
            groups = itertools.groupby(batch.to_pylist(), lambda item: item["unit"])
            units = [list(items) for _, items in groups]
            bodies = list(map(_join_sentences, units))
            texts = [
                text
                for (first_item, *_), (body, _) in zip(units, bodies, strict=True)
                for text in (first_item["title"], _format_context(first_item, body), body)
            ]
            encodings = iter(self.tokenizer.encode_batch(texts, add_special_tokens=False))
            passages: list[Row] = []
            for items, (_, offset_shifts) in zip(units, bodies, strict=True):
                title, context, body = itertools.islice(encodings, 3)
                passages += self._build_passages(
                    items, offset_shifts, title, context, body, drop_counts
                )
            yield pa.RecordBatch.from_pylist(passages, SCHEMA)

    def _build_passages(
        self,
        items: list[Row],
        offset_shifts: dict[int, int],
        title: Encoding,
        context: Encoding,
        body: Encoding,
        drop_counts: Counter[str],
    ) -> Iterator[Row]:
        """Yield passages of at most `max_tokens` tokens that together cover one unit's items."""
        head_ids = title.ids[: min(_MAX_TITLE_TOKENS, self.max_tokens // 4)] or context.ids[:1]
        prefix_ids = head_ids + context.ids[: self.max_tokens // 4]
        window_size, body_ids = self.max_tokens - len(prefix_ids), body.ids
        token_starts, token_ends = np.array(body.offsets, dtype=np.int64).reshape(-1, 2).T
        items_by_span = {}
        for item in items:
            shift = offset_shifts[item["sentence_start"]]
            start = int(np.searchsorted(token_ends, item["tail_start"] + shift, side="right"))
            end = int(np.searchsorted(token_starts, item["tail_end"] + shift, side="left"))
            if 0 < end - start <= window_size:
                items_by_span[start, end] = item
            else:
                drop_counts[INVALID_CANDIDATE_LENGTH] += 1

        max_window_start = max(len(body_ids) - window_size, 0)
        pending_spans = sorted(items_by_span)
        while pending_spans:
            # The window covers the first pending span, with up to a third of it as left context.
            first_start, first_end = pending_spans[0]
            preferred_start = max(first_start - window_size // 3, first_end - window_size, 0)
            window_start = min(preferred_start, max_window_start)
            window_end = window_start + window_size
            shift = len(prefix_ids) - window_start
            item_spans = [
                (start + shift, end + shift, items_by_span[start, end])
                for start, end in pending_spans
                if end <= window_end
            ]
            pending_spans = [(start, end) for start, end in pending_spans if end > window_end]
            token_ids = prefix_ids + body_ids[window_start:window_end]
            yield self._build_document_row(token_ids, len(head_ids), item_spans)

    def _build_document_row(
        self, token_ids: list[int], head_length: int, item_spans: list[tuple[int, int, Row]]
    ) -> Row:
        starts, ends, items = zip(*item_spans, strict=True)
        keys = list(dict.fromkeys(item["key"] for item in items))
        answers = {(relation, item["key"]) for item in items for relation in item["answers"]}
        return {
            "head": items[0]["head"],
            "score_only": items[0]["score_only"],
            "labelled": bool(answers),
            "n_tokens": len(token_ids),
            "token_ids": np.array(token_ids, schemas.TOKEN_TYPE).tobytes(),
            "sentences": [(items[0]["unit"], 0, 0)],
            "questions": self.relations,
            "head_types": [],
            "candidates": keys,
            "candidate_types": [],
            "span_candidates": [schemas.HEAD_SPAN, *(keys.index(item["key"]) for item in items)],
            "span_starts": [0, *starts],
            "span_ends": [head_length, *ends],
            "span_shares": [1.0] * (1 + len(items)),
            "answers": sorted(answers),
        }


def _join_sentences(items: list[Row]) -> tuple[str, dict[int, int]]:
    """Concatenate the sentences of one unit.

    Return the text, and for each sentence start the shift from page offsets to text offsets.
    """
    body = " "
    offset_shifts: dict[int, int] = {}
    sentences_by_start = {item["sentence_start"]: item["sentence"] for item in items}
    for start, sentence in sentences_by_start.items():
        body += "; " if offset_shifts else ""
        offset_shifts[start] = len(body) - start
        body += sentence
    return body, offset_shifts


def _format_context(item: Row, body: str) -> str:
    """Join the item's heading, subheading and lead-in, omitting duplicates and the body itself."""
    fields = dict.fromkeys(item[name] for name in ("heading", "subheading", "lead_in"))
    return "".join(f" | {field}" for field in fields if field and field != body[1:]) + " |"
