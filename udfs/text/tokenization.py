"""Subword tokenization of a batch of sentences, with a cache of each distinct word's tokens."""

import itertools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from factmill.core.ragged_arrays import (
    Array,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
)
from factmill.resources.tokenizer import load_tokenizer
from factmill.udfs.text.characters import SPACE, Text

_WORDS_PER_CHUNK = 2000
_MAX_CACHED_TOKENS = 2_000_000


@dataclass
class Tokens:
    """Parallel arrays of token ids and character offsets."""

    ids: Array
    starts: Array
    ends: Array


class WordTokenizer:
    """A tokenizer that caches the tokens of each word.

    A word is a whitespace-delimited string, and is encoded with a leading space. WordPiece, BPE
    and SentencePiece all pre-tokenize at whitespace, so the tokens equal those of the full text.
    """

    def __init__(self, tokenizer_json: str) -> None:
        self._tokenizer = load_tokenizer(tokenizer_json)
        self._clear_cache()

    def _clear_cache(self) -> None:
        self._cached_words = pa.array([], pa.large_string())
        self._cached_tokens, self._token_counts = _tokenize_words(self._tokenizer, [])

    def tokenize_text(self, text: Text, mask: Array, boundaries: Array) -> Tokens:
        """Tokenize the characters of `text` that `mask` selects. No token crosses `boundaries`."""
        if len(self._cached_tokens.ids) > _MAX_CACHED_TOKENS:
            self._clear_cache()
        starts, ends = text.find_runs(mask & (text.character_classes != SPACE), boundaries)
        # Dictionary encoding assigns indices in order of appearance, so cached words keep theirs.
        cached_count = len(self._cached_words)
        words = pa.concat_arrays([self._cached_words, text.get_substrings(starts, ends)])
        encoded_words = words.dictionary_encode()
        word_indices = encoded_words.indices.to_numpy()[cached_count:]
        new_tokens, new_counts = _tokenize_words(
            self._tokenizer, encoded_words.dictionary[cached_count:].to_pylist()
        )
        self._cached_words = encoded_words.dictionary
        self._token_counts = np.append(self._token_counts, new_counts)
        self._cached_tokens = cache = Tokens(
            np.append(self._cached_tokens.ids, new_tokens.ids),
            np.append(self._cached_tokens.starts, new_tokens.starts),
            np.append(self._cached_tokens.ends, new_tokens.ends),
        )
        token_counts = self._token_counts[word_indices]
        token_indices = concatenate_ranges(
            compute_offsets(self._token_counts)[word_indices], token_counts
        )
        word_starts = np.repeat(starts, token_counts)
        return Tokens(
            cache.ids[token_indices],
            word_starts + cache.starts[token_indices],
            word_starts + cache.ends[token_indices],
        )


def _tokenize_words(tokenizer: Tokenizer, words: list[str]) -> tuple[Tokens, Array]:
    """Return the tokens of `words`, with word-relative offsets, and each word's token count."""
    chunks = [
        " " + " ".join(words[start : start + _WORDS_PER_CHUNK])
        for start in range(0, len(words), _WORDS_PER_CHUNK)
    ]
    encodings = tokenizer.encode_batch(chunks, add_special_tokens=False)
    flatten = itertools.chain.from_iterable
    ids = np.fromiter(flatten(encoding.ids for encoding in encodings), np.int32)
    spans = np.fromiter(flatten(flatten(encoding.offsets for encoding in encodings)), np.int64)
    chunk_indices = get_parent_indices(np.fromiter(map(len, encodings), np.int64))
    chunk_starts = compute_offsets(np.fromiter(map(len, chunks), np.int64))
    spans = spans.reshape(-1, 2) + chunk_starts[chunk_indices, None]
    space_offsets = compute_offsets(np.fromiter(map(len, words), np.int64, len(words)) + 1)
    word_indices = np.maximum(np.searchsorted(space_offsets, spans[:, 1] - 1, side="right") - 1, 0)
    # A token that consists of only the leading space gets an empty span at the word's start.
    starts, ends = np.maximum(spans - space_offsets[word_indices, None] - 1, 0).T
    return Tokens(ids, starts, ends), np.bincount(word_indices, minlength=len(words))
