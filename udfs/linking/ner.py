"""Named entity recognition with the `ner` component of a spaCy pipeline."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from factmill.core.entity_types import EntityType
from factmill.core.errors import FactmillError
from factmill.core.ragged_arrays import (
    Array,
    concatenate_ranges,
    get_parent_indices,
    mark_group_starts,
)
from factmill.udfs.linking.entity_types import NER_LABEL_TYPES
from factmill.udfs.text.characters import Text
from factmill.udfs.text.spacy_pipeline import PipelineFiles
from factmill.udfs.text.word_classes import TermFeatures

# A longer sentence is a list or a table, on which the model is slow and no better than rules.
MAX_SENTENCE_LENGTH = 2000

_CHUNK_LENGTH = 4000
# A chunk with more sentences than this is a list with an item on each line.
_MAX_CHUNK_SENTENCES = 200
_CHUNKS_PER_BATCH = 16
_UNUSED_COMPONENTS = "tagger morphologizer parser senter attribute_ruler lemmatizer".split()


@dataclass
class RecognizedSpans:
    """Disjoint, sorted spans of characters, each with an `EntityType`."""

    starts: Array
    ends: Array
    types: Array


class TermLabels:
    """The NER span that covers each term, or -1, and its type."""

    def __init__(self, features: TermFeatures, spans: RecognizedSpans | None) -> None:
        terms = features.terms
        self.is_available = spans is not None
        self.spans, self.types = np.full(len(terms), -1), np.zeros(len(terms), dtype=np.int8)
        if spans is not None:
            first = np.searchsorted(terms.starts, spans.starts)
            counts = np.searchsorted(terms.starts, spans.ends) - first
            covered, span = concatenate_ranges(first, counts), get_parent_indices(counts)
            self.spans[covered], self.types[covered] = span, spans.types[span]
        self.is_name = (self.types > EntityType.UNKNOWN) & (self.types < EntityType.DATE)

    def mark_same_name(self, left: Array | int, right: Array | int) -> Array:
        """Return which pairs of terms are in one recognized name."""
        return (self.spans[left] == self.spans[right]) & self.is_name[left]

    def get_types(self, starts: Array, ends: Array) -> Array:
        """Return the name type at the end of each span of terms, or else at its start."""
        types = np.where(self.is_name, self.types, 0)
        return np.where(types[ends - 1] > 0, types[ends - 1], types[starts])


@dataclass
class EntityRecognizer:
    files: PipelineFiles

    @cached_property
    def pipeline(self) -> Any:
        pipeline = self.files.load_pipeline(_UNUSED_COMPONENTS)
        if "ner" not in pipeline.pipe_names:
            raise FactmillError("ner: this spaCy pipeline has no entity recognizer")
        # In spaCy's own pipelines, `ner` has a separate encoder and the shared one is unused.
        if "tok2vec" in pipeline.pipe_names and not pipeline.get_pipe("tok2vec").listeners:
            pipeline.remove_pipe("tok2vec")
        return pipeline

    def recognize_entities(self, text: Text, sentence_starts: Array) -> RecognizedSpans:
        starts, ends = _split_chunks(text, sentence_starts)
        chunks = (text.string[a:b].rstrip() for a, b in zip(starts, ends, strict=True))
        # The memory zone keeps the vocabulary from growing with the corpus.
        with self.pipeline.memory_zone():
            documents = self.pipeline.pipe(chunks, batch_size=_CHUNKS_PER_BATCH)
            rows = [
                (
                    base + span.start_char,
                    base + span.end_char,
                    NER_LABEL_TYPES.get(span.label_, EntityType.MISCELLANEOUS),
                )
                for base, document in zip(starts, documents, strict=True)
                for span in document.ents
            ]
        return RecognizedSpans(*np.array(rows, dtype=np.int64).reshape(-1, 3).T)


def _split_chunks(text: Text, sentence_starts: Array) -> tuple[list[int], list[int]]:
    """Return runs of sentences within a page. They depend on that page alone."""
    bounds = np.append(sentence_starts, len(text.string))
    pages = text.get_segment_indices(sentence_starts)
    is_long = np.diff(bounds) > MAX_SENTENCE_LENGTH
    blocks = (sentence_starts - text.starts[pages]) // _CHUNK_LENGTH
    first = np.flatnonzero(mark_group_starts(pages, blocks, is_long))
    starts, ends = bounds[first], np.append(bounds[first[1:]], bounds[-1])
    is_prose = ~is_long[first] & (np.diff(first, append=len(pages)) <= _MAX_CHUNK_SENTENCES)
    return starts[is_prose].tolist(), ends[is_prose].tolist()
