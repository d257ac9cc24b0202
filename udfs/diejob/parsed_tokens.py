"""A batch of parsed lines as flat arrays with one element per token."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.ragged_arrays import Array, compute_offsets, get_parent_indices
from factmill.core.schemas import WordClass
from factmill.udfs.diejob.parsing import get_label_ids
from factmill.udfs.text.characters import Text


class ParsedTokens:
    """The tokens of a batch of parsed lines.

    `starts` and `ends` are character offsets in `text`, the concatenation of the lines. Token
    indices, such as those in `governors` and `sentence_offsets`, are relative to the batch.
    """

    def __init__(self, lines: pa.RecordBatch) -> None:
        def flatten_column(name: str) -> Array:
            return lines[name].flatten().to_numpy(zero_copy_only=False)

        self.text = Text(lines["text"].to_pylist())
        token_counts = lines["starts"].value_lengths().to_numpy()
        self.line_indices = get_parent_indices(token_counts)
        self.line_offsets = compute_offsets(token_counts)
        self.starts = flatten_column("starts") + self.text.starts[self.line_indices]
        self.ends = flatten_column("ends") + self.text.starts[self.line_indices]
        self.word_classes = flatten_column("word_classes")
        self.dependencies = flatten_column("dependencies")
        self.governors = flatten_column("governors") + self.line_offsets[self.line_indices]
        is_sentence_start = flatten_column("sentence_starts").copy()
        is_sentence_start[self.line_offsets[:-1][token_counts > 0]] = True
        self.sentence_indices = np.cumsum(is_sentence_start) - 1
        self.sentence_offsets = np.append(np.flatnonzero(is_sentence_start), len(is_sentence_start))
        words = pc.utf8_lower(self.text.get_substrings(self.starts, self.ends)).dictionary_encode()
        self.vocabulary: list[str] = words.dictionary.to_pylist()
        self.word_ids = words.indices.to_numpy()
        # Whether no whitespace separates each token from the previous one in its sentence.
        self.is_attached = self.get_previous_flags(self.ends == np.roll(self.starts, -1))

    def __len__(self) -> int:
        return len(self.word_ids)

    def has_word_class(self, *word_classes: WordClass) -> Array:
        """Return a mask of the tokens whose word class is in `word_classes`."""
        return np.isin(self.word_classes, word_classes)

    def has_dependency(self, *labels: str) -> Array:
        """Return a mask of the tokens whose dependency label is in `labels`."""
        return np.isin(self.dependencies, get_label_ids(*labels))

    def matches_words(self, words: frozenset[str]) -> Array:
        """Return a mask of the tokens whose lowercase text is in `words`."""
        return self.matches_predicate(words.__contains__)

    def matches_predicate(self, predicate: Callable[[str], bool]) -> Array:
        """Return a mask of the tokens whose lowercase text satisfies `predicate`."""
        return np.array(list(map(predicate, self.vocabulary)), dtype=bool)[self.word_ids]

    def get_previous_flags(self, flags: Array) -> Array:
        """Return the previous token's flag for each token, or False at the start of a sentence."""
        shifted_flags = np.append(False, flags[:-1])[: len(flags)]
        shifted_flags[self.sentence_offsets[:-1]] = False
        return shifted_flags

    def get_next_flags(self, flags: Array) -> Array:
        """Return the next token's flag for each token, or False at the end of a sentence."""
        shifted_flags = np.append(flags[1:], False)[: len(flags)]
        shifted_flags[self.sentence_offsets[1:] - 1] = False
        return shifted_flags

    def find_ancestors(self, is_skipped: Array) -> Array:
        """Return each token's nearest ancestor, itself included, where `is_skipped` is False.

        If every ancestor is skipped, the result is the root of the sentence.
        """
        ancestors = np.where(is_skipped, self.governors, np.arange(len(self)))
        while not np.array_equal(next_ancestors := ancestors[ancestors], ancestors):
            ancestors = next_ancestors
        return ancestors
