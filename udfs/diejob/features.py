"""Extract hashed features of lists and their items. A single phrase is a list of length one.

Integer arguments after a feature's values are salts, which separate templates of the same kind.
"""

import functools
import zlib
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from factmill.core.feature_kinds import VALUE_BITS, FeatureKind
from factmill.core.name_normalization import normalize_name
from factmill.core.ragged_arrays import (
    Array,
    build_list_array,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
    mark_group_starts,
)
from factmill.core.schemas import WordClass
from factmill.udfs.diejob.list_items import ListItems
from factmill.udfs.diejob.parsed_tokens import ParsedTokens

WINDOW_SIZE = 2
AFFIX_LENGTH = 4
# Headings and bags of words truncate words to this length, so "symptom" matches "symptoms".
STEM_LENGTH = 5
# The bag of words extends this many tokens in each direction. Without a limit, the cost would be
# quadratic in the sentence length.
BAG_OF_WORDS_RADIUS = 25
MAX_PATH_LENGTH = 6
_NEGATIONS = frozenset(["no", "not", "n't", "n’t", "never", "without", "nor", "neither", "cannot"])
_CONTENT_WORD_CLASSES = WordClass.NOUN, WordClass.ADJECTIVE, WordClass.VERB, WordClass.PARTICIPLE


def hash_strings(values: Iterable[str]) -> Array:
    """Return the CRC-32 of each string."""
    return np.fromiter((zlib.crc32(value.encode()) for value in values), np.int64)


def _combine_hashes(*hashes: Array | int) -> Array:
    """Combine `hashes` elementwise into one hash. The int64 overflow is intended."""
    return functools.reduce(
        lambda combined, value: (combined ^ (combined >> 29)) * 0x5851F42D4C957F2D + value,
        hashes[1:],
        np.atleast_1d(np.asarray(hashes[0], np.int64)),
    )


class FeatureSets:
    """Accumulates the distinct features of each of `row_count` rows."""

    def __init__(self, row_count: int) -> None:
        self._row_count = row_count
        # An entry packs a row index into its high 32 bits and a feature into its low 32 bits.
        self._entries: list[Array] = []

    def add_features(self, kind: FeatureKind, row_indices: Array, *values: Array | int) -> None:
        """Add to each row in `row_indices` a feature that hashes the corresponding `values`."""
        value_hashes = (_combine_hashes(*values, 1) >> 20) & ((1 << VALUE_BITS) - 1)
        self._entries.append(row_indices << 32 | int(kind) << VALUE_BITS | value_hashes)

    def add_string_features(
        self, kind: FeatureKind, group_indices: Array, string_groups: Sequence[Sequence[str]]
    ) -> None:
        """Add to row `i` a feature for each string in `string_groups[group_indices[i]]`."""
        group_sizes = np.fromiter(map(len, string_groups), np.int64, len(string_groups))
        string_hashes = hash_strings(string for group in string_groups for string in group)
        row_sizes = group_sizes[group_indices]
        string_indices = concatenate_ranges(compute_offsets(group_sizes)[group_indices], row_sizes)
        self.add_features(kind, get_parent_indices(row_sizes), string_hashes[string_indices])

    def to_arrow(self) -> pa.Array:
        """Return a list array with the sorted, distinct features of each row."""
        entries = np.sort(np.concatenate(self._entries))
        entries = entries[mark_group_starts(entries)]
        feature_counts = np.bincount(entries >> 32, minlength=self._row_count)
        return build_list_array(feature_counts, entries.astype(np.int32))


class FeatureExtractor:
    """Extracts the lexical and syntactic features of one batch of list items."""

    def __init__(self, tokens: ParsedTokens, items: ListItems) -> None:
        self._tokens, self._items = tokens, items
        self._word_hashes = self._hash_tokens(lambda word: "0" if word[0].isdigit() else word)
        self._stem_hashes = self._hash_tokens(
            lambda word: "0" if word[0].isdigit() else word[:STEM_LENGTH]
        )
        self._first_item_indices = np.flatnonzero(mark_group_starts(items.list_indices))

    def _hash_tokens(self, normalize_word: Callable[[str], str]) -> Array:
        return hash_strings(map(normalize_word, self._tokens.vocabulary))[self._tokens.word_ids]

    def _get_word_hashes(self, token_indices: Array, sentence_indices: Array) -> Array:
        """Return the word hash of each token, or 0 if it is outside the given sentence."""
        sentence_offsets = self._tokens.sentence_offsets
        is_in_sentence = token_indices >= sentence_offsets[sentence_indices]
        is_in_sentence &= token_indices < sentence_offsets[sentence_indices + 1]
        return np.where(is_in_sentence, self._word_hashes.take(token_indices, mode="clip"), 0)

    def extract_item_features(self) -> FeatureSets:
        """Return the features of each item's tokens and of the two adjacent tokens."""
        tokens, items = self._tokens, self._items
        features, all_items = FeatureSets(len(items.starts)), np.arange(len(items.starts))
        item_lengths = items.ends - items.starts
        item_indices, token_indices = (
            get_parent_indices(item_lengths),
            concatenate_ranges(items.starts, item_lengths),
        )
        prefix_hashes = self._hash_tokens(lambda word: word[:AFFIX_LENGTH])
        suffix_hashes = self._hash_tokens(lambda word: word[-AFFIX_LENGTH:])
        features.add_features(FeatureKind.TOKEN, item_indices, self._word_hashes[token_indices])
        features.add_features(FeatureKind.AFFIX, item_indices, prefix_hashes[token_indices], 0)
        features.add_features(FeatureKind.AFFIX, item_indices, suffix_hashes[token_indices], 1)
        features.add_features(FeatureKind.PHRASE, all_items, self._word_hashes[items.ends - 1], 0)
        features.add_features(FeatureKind.PHRASE, all_items, self._word_hashes[items.starts], 1)

        sentence_indices = tokens.sentence_indices[items.starts]
        previous_words = self._get_word_hashes(items.starts - 1, sentence_indices)
        next_words = self._get_word_hashes(items.ends, sentence_indices)
        features.add_features(FeatureKind.NEIGHBOUR, all_items, previous_words, 0)
        features.add_features(FeatureKind.NEIGHBOUR, all_items, next_words, 1)
        features.add_features(FeatureKind.SHAPE, all_items, np.minimum(item_lengths, 5), 0)
        features.add_features(FeatureKind.SHAPE, all_items, items.candidate_sources, 4)
        features.add_features(FeatureKind.SHAPE, all_items, tokens.word_classes[items.ends - 1], 1)
        return features

    def extract_context_features(self, lines: pa.RecordBatch) -> FeatureSets:
        """Return the context features of each list. `lines` supplies headings and lead-ins."""
        tokens, items, first_items = self._tokens, self._items, self._first_item_indices
        list_count = len(first_items)
        features, all_lists = FeatureSets(list_count), np.arange(list_count)
        is_bullet = items.is_bullet[first_items]
        list_starts = items.starts[first_items]
        line_indices = tokens.line_indices[list_starts]
        phrase_lists = items.list_indices[mark_group_starts(items.phrase_indices)]
        clipped_phrase_counts = np.minimum(np.bincount(phrase_lists, minlength=list_count), 4)
        features.add_features(FeatureKind.SHAPE, all_lists, clipped_phrase_counts, is_bullet, 2)

        headings = lines["heading"].take(line_indices)
        subheadings = lines["subheading"].take(line_indices)
        lead_ins = lines["lead_in"].take(line_indices)
        features.add_string_features(FeatureKind.HEADING, *_extract_stems(headings))
        features.add_string_features(FeatureKind.HEADING, *_extract_stems(subheadings, "sub "))
        features.add_string_features(FeatureKind.LEAD_IN, *_extract_stems(lead_ins))

        # A bullet list has no enclosing sentence, so its lead-in supplies the bag of words.
        bullet_lead_ins = pa.array(np.where(is_bullet, lead_ins.to_pylist(), ""), pa.string())
        features.add_string_features(FeatureKind.SENTENCE, *_extract_stems(bullet_lead_ins))

        inline_lists = np.flatnonzero(~is_bullet)
        list_ends = np.zeros(list_count, dtype=np.int64)
        np.maximum.at(list_ends, items.list_indices, items.ends)
        self._add_sentence_features(
            features, inline_lists, list_starts[inline_lists], list_ends[inline_lists]
        )
        first_conjuncts = tokens.find_ancestors(tokens.has_dependency("conj", "appos"))
        list_roots = first_conjuncts[items.anchors[first_items][inline_lists]]
        self._add_dependency_features(features, inline_lists, list_roots)
        return features

    def _add_sentence_features(
        self, features: FeatureSets, list_indices: Array, starts: Array, ends: Array
    ) -> None:
        """Add the bag-of-words, window and negation features around each token span."""
        tokens = self._tokens
        sentence_indices = tokens.sentence_indices[starts]
        sentence_starts = tokens.sentence_offsets[sentence_indices]
        sentence_ends = tokens.sentence_offsets[sentence_indices + 1]
        bag_starts = np.maximum(sentence_starts, starts - BAG_OF_WORDS_RADIUS)
        bag_ends = np.minimum(sentence_ends, ends + BAG_OF_WORDS_RADIUS)
        is_content_word = tokens.has_word_class(*_CONTENT_WORD_CLASSES)
        left_context = bag_starts, starts - bag_starts
        right_context = ends, np.maximum(bag_ends - ends, 0)
        for context_starts, context_lengths in left_context, right_context:
            token_indices = concatenate_ranges(context_starts, context_lengths)
            is_selected = is_content_word[token_indices]
            row_indices = list_indices[get_parent_indices(context_lengths)][is_selected]
            stem_hashes = self._stem_hashes[token_indices[is_selected]]
            features.add_features(FeatureKind.SENTENCE, row_indices, stem_hashes)

        for direction, adjacent_tokens in (-1, starts - 1), (1, ends):
            window = [
                self._get_word_hashes(adjacent_tokens + direction * distance, sentence_indices)
                for distance in range(WINDOW_SIZE + 1)
            ]
            for distance in range(WINDOW_SIZE):
                word, next_word = window[distance], window[distance + 1]
                features.add_features(FeatureKind.WINDOW, list_indices, word, direction)
                features.add_features(FeatureKind.WINDOW, list_indices, word, next_word, direction)

        cumulative_negations = compute_offsets(tokens.matches_words(_NEGATIONS))
        is_negated = cumulative_negations[starts] > cumulative_negations[bag_starts]
        features.add_features(FeatureKind.NEGATION, list_indices[is_negated], 0)

    def _add_dependency_features(
        self, features: FeatureSets, list_indices: Array, list_roots: Array
    ) -> None:
        """Add the closest ancestor verb, its modifiers, and the dependency path to it."""
        tokens, stem_hashes = self._tokens, self._stem_hashes
        is_verb = tokens.has_word_class(WordClass.VERB, WordClass.PARTICIPLE)
        parents = tokens.governors[list_roots]
        verbs = tokens.find_ancestors(~is_verb)[parents]

        # A path includes its prepositions, to distinguish "caused by" from "caused in".
        preposition_hashes = self._word_hashes * tokens.has_word_class(WordClass.PREPOSITION)
        arc_hashes = _combine_hashes(tokens.dependencies, preposition_hashes)
        path_hashes, current_tokens = np.zeros(len(list_roots), dtype=np.int64), list_roots
        for _ in range(MAX_PATH_LENGTH):
            is_at_verb = current_tokens == verbs
            extended_hashes = _combine_hashes(path_hashes, arc_hashes[current_tokens])
            path_hashes = np.where(is_at_verb, path_hashes, extended_hashes)
            current_tokens = np.where(is_at_verb, current_tokens, tokens.governors[current_tokens])
        features.add_features(FeatureKind.PATH, list_indices, path_hashes)

        parent_is_preposition = tokens.word_classes[parents] == WordClass.PREPOSITION
        lexical_parents = np.where(parent_is_preposition, tokens.governors[parents], parents)
        features.add_features(
            FeatureKind.PATH,
            list_indices,
            stem_hashes[lexical_parents],
            arc_hashes[parents] * (lexical_parents != parents),
            arc_hashes[list_roots],
        )

        has_verb = is_verb[verbs]
        list_indices, verbs = list_indices[has_verb], verbs[has_verb]
        verb_stems = stem_hashes[verbs]
        features.add_features(FeatureKind.VERB, list_indices, verb_stems, 0)
        features.add_features(
            FeatureKind.PATH, list_indices, verb_stems, path_hashes[has_verb], 0, 0
        )
        children = np.flatnonzero(~tokens.has_dependency("punct", "ROOT", "conj", "cc"))
        children = children[np.argsort(tokens.governors[children], kind="stable")]
        child_counts = np.bincount(tokens.governors[children], minlength=len(tokens))
        modifiers = children[
            concatenate_ranges(compute_offsets(child_counts)[verbs], child_counts[verbs])
        ]
        modifier_lists = list_indices[get_parent_indices(child_counts[verbs])]
        features.add_features(FeatureKind.VERB, modifier_lists, stem_hashes[modifiers], 1)


def _extract_stems(texts: pa.Array, prefix: str = "") -> tuple[Array, list[list[str]]]:
    """Dictionary-encode `texts`, and return the indices and the stems of each distinct text."""
    encoded_texts = texts.dictionary_encode()
    word_lists = (normalize_name(text).split() for text in encoded_texts.dictionary.to_pylist())
    stems = [
        [prefix + word[:STEM_LENGTH] for word in words if len(word) > 2] for words in word_lists
    ]
    return encoded_texts.indices.to_numpy(), stems
