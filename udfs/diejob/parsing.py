"""Part-of-speech tagging and dependency parsing with spaCy."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from factmill.core import schemas
from factmill.core.errors import FactmillError
from factmill.core.ragged_arrays import Array, build_list_array, build_record_batch
from factmill.core.schemas import WordClass
from factmill.udfs.text.spacy_pipeline import PipelineFiles

_EXCLUDED_COMPONENTS = ["attribute_ruler", "lemmatizer", "ner", "senter", "textcat"]
# Most pipelines predict Universal POS tags; English pipelines predict Penn Treebank tags.
_TAGS_BY_WORD_CLASS = {
    WordClass.NOUN: "NOUN PROPN NN NNS NNP NNPS FW",
    WordClass.ADJECTIVE: "ADJ JJ JJR JJS AFX",
    WordClass.VERB: "VERB AUX VB VBD VBP VBZ MD",
    WordClass.PARTICIPLE: "VBG VBN",
    WordClass.NUMBER: "NUM CD",
    WordClass.PREPOSITION: "ADP IN",
    WordClass.CONJUNCTION: "CCONJ CC",
    WordClass.DETERMINER: "DET DT PRP$",
}
_TOKEN_ATTRIBUTES = ["IDX", "LENGTH", "POS", "DEP", "HEAD", "SENT_START", "TAG"]
_LINES_PER_MEMORY_ZONE = 2000
_LINES_PER_BATCH = 24
# Footnote markers, cross-references and repeated whitespace cause parse errors.
_NOISE = re.compile(r"(?:\s*\[[^\[\]]{0,80}\](?=[\s.,;:]|$))+|(?<=\s)\s+|^\s+")
_WHITESPACE = re.compile(r"\s")


@dataclass
class Parser:
    """A UDF that maps (key, text) rows to rows of `parses`.

    It holds the spaCy pipeline's files, so that executors need no local installation of them.
    """

    files: PipelineFiles

    @classmethod
    def from_directory(cls, directory: Path) -> Parser:
        """Create a parser from the spaCy pipeline in `directory`."""
        return cls(PipelineFiles.read_directory(directory))

    @cached_property
    def nlp(self) -> Any:
        """The spaCy pipeline, loaded on first use."""
        nlp = self.files.load_pipeline(_EXCLUDED_COMPONENTS)
        if "parser" not in nlp.pipe_names:
            raise FactmillError("diejob.parser: this spaCy pipeline has no dependency parser")
        return nlp

    def __call__(
        self, batches: Iterator[pa.RecordBatch], drop_counts: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for start in range(0, batch.num_rows, _LINES_PER_MEMORY_ZONE):
                yield self._parse_lines(batch.slice(start, _LINES_PER_MEMORY_ZONE))

    def _parse_lines(self, lines: pa.RecordBatch) -> pa.RecordBatch:
        cleaned_lines = [_clean_line(text) for text in lines["text"].to_pylist()]
        # Outside a memory zone, spaCy's vocabulary grows with the corpus.
        with self.nlp.memory_zone():
            docs = self.nlp.pipe((text for text, _ in cleaned_lines), batch_size=_LINES_PER_BATCH)
            parses = [doc.to_array(_TOKEN_ATTRIBUTES).view(np.int64) for doc in docs]
        for parse, (_, source_offsets) in zip(parses, cleaned_lines, strict=True):
            # These are views, so the updates below modify `parse`.
            starts, ends, governors = parse[:, 0], parse[:, 1], parse[:, 4]
            ends += starts  # Converts LENGTH to an end offset.
            governors += np.arange(len(parse))  # Converts the relative HEAD to a token index.
            if source_offsets is not None:
                starts[:], ends[:] = source_offsets[starts], source_offsets[ends - 1] + 1

        token_counts = np.fromiter(map(len, parses), np.int64)
        columns = np.concatenate(parses).T
        starts, ends, universal_tags, dependencies, governors, sentence_flags, fine_tags = columns
        tags = np.where(universal_tags != 0, universal_tags, fine_tags)
        word_classes = np.full(len(tags), int(WordClass.OTHER))
        for word_class, tag_names in _TAGS_BY_WORD_CLASS.items():
            word_classes[np.isin(tags, get_label_ids(*tag_names.split()))] = word_class
        return build_record_batch(
            schemas.PARSES,
            key=lines["key"],
            starts=build_list_array(token_counts, starts),
            ends=build_list_array(token_counts, ends),
            word_classes=build_list_array(token_counts, word_classes),
            dependencies=build_list_array(token_counts, dependencies),
            governors=build_list_array(token_counts, governors),
            sentence_starts=build_list_array(token_counts, sentence_flags == 1),
        )


def get_label_ids(*labels: str) -> Array:
    """Return spaCy's string id of each tag or dependency label."""
    from spacy.strings import get_string_id

    return np.array([get_string_id(label) for label in labels], dtype=np.uint64).view(np.int64)


def _clean_line(line: str) -> tuple[str, Array | None]:
    """Return `line` without noise, and the offset in `line` of each remaining character.

    The offsets are None if no character was removed.
    """
    normalized_line = _WHITESPACE.sub(" ", line)
    text = _NOISE.sub("", normalized_line)
    if len(text) == len(line):
        return text, None
    is_retained = np.ones(len(line), dtype=bool)
    for match in _NOISE.finditer(normalized_line):
        is_retained[match.start() : match.end()] = False
    return text, np.flatnonzero(is_retained)
