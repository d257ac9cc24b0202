"""Splits names into words, and describes their form."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import (
    Array,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
)
from factmill.udfs.text import word_classes as classes
from factmill.udfs.text.characters import DIGIT, SYLLABIC, SYMBOL, Text
from factmill.udfs.text.terms import Terms, extend_phrase_hashes, hash_code_points, hash_word
from factmill.udfs.text.word_classes import WordClassifier

UNKNOWN_GENDER, MALE, FEMALE = range(3)

_MAX_PERSONAL_WORDS = 7
_SUFFIX_ABBREVIATIONS = {
    hash_word(word): hash_word(abbreviation)
    for word, abbreviation in [("corporation", "corp"), ("incorporated", "inc"), ("limited", "ltd")]
}
_NOUN_TYPES = {
    classes.ORGANIZATION_NOUN: EntityType.ORGANIZATION,
    classes.LOCATION_NOUN: EntityType.LOCATION,
    classes.GENERIC_NOUN: EntityType.MISCELLANEOUS,
}


class NameTable:
    """A row for each of `texts`. A name's words exclude a leading title and a suffix like Inc."""

    def __init__(self, texts: pa.Array, classifier: WordClassifier) -> None:
        self.texts, count = texts, len(texts)
        terms = Terms(Text(texts.to_pylist()))
        words = np.flatnonzero(terms.character_classes > SYMBOL)
        parents = terms.text.get_segment_indices(terms.starts[words])
        # The extra element is what the index -1, or a name with no words, refers to.
        self.word_hashes = np.append(terms.hashes[words], np.uint64(0))
        self.word_classes = np.append(classifier.classify_terms(terms)[words], np.uint64(0))
        self.word_initials = np.append(terms.text.fold_case(terms.starts[words]), np.uint32(0))
        self.is_letter = np.append(terms.lengths[words] == 1, False)
        bounds = compute_offsets(np.bincount(parents, minlength=count))
        first, last = bounds[:-1], bounds[1:] - 1

        def count_words(mask: Array) -> Array:
            return np.bincount(parents[mask[: len(parents)]], minlength=count)

        has_suffix = (last > first) & self.has_class(
            last, classes.LEGAL_SUFFIX | classes.GENERATION_SUFFIX
        )
        self.has_generation_suffix = has_suffix & self.has_class(last, classes.GENERATION_SUFFIX)
        self.suffixes = self._hash_suffixes(last) * has_suffix
        last = last - has_suffix
        self.noun_types = self._find_noun_types(
            first, last, has_suffix & ~self.has_generation_suffix
        )
        has_title = self.has_class(first, classes.RANK | classes.HONORIFIC) & (self.noun_types == 0)
        first = first + (
            (last > first)
            & (has_title | self.has_class(first, classes.ARTICLE) & ~self.is_letter[first])
        )
        self.first_words, self.last_words, self.word_counts = first, last, last + 1 - first
        self.word_keys = self._hash_words()
        self.keys = extend_phrase_hashes(self.word_keys, self.suffixes)

        is_connector = self.word_classes & (classes.OF | classes.AND | classes.LOCATIVE) > 0
        self.is_syllabic = count_words(terms.character_classes[words] == SYLLABIC) > 0
        self.is_personal = (
            count_words(is_connector | np.append(terms.character_classes[words] == DIGIT, False))
            == 0
        ) & ~self.is_syllabic
        self.is_acronym = pc.utf8_is_upper(texts).to_numpy(zero_copy_only=False) & (
            (self.word_counts == 1) | (count_words(~self.is_letter) == 0)
        )
        self.is_personal &= (self.word_counts <= _MAX_PERSONAL_WORDS) & ~self.is_acronym
        # A place may be qualified by its region: "Danbury, Connecticut".
        regions = np.flatnonzero(terms.text.fold_case(terms.starts[words] - 2) == ord(","))
        regions = regions[(regions > first[parents[regions]]) & (regions <= last[parents[regions]])]
        self.place_word_counts = np.zeros(count, dtype=np.int64)
        self.place_word_counts[parents[regions[::-1]]] = (regions - first[parents[regions]])[::-1]
        self.is_personal &= self.place_word_counts == 0
        self.has_given_name = self.is_personal & self.has_class(first, classes.GIVEN_NAME)
        self.has_initials = self.is_personal & self.is_letter[first] & (self.word_counts > 1)
        self.has_only_initials = self.has_initials & (
            count_words(~self.is_letter) <= 1 + has_suffix
        )
        self.genders = self.is_personal * (
            MALE * self.has_class(first, classes.MALE_NAME)
            + FEMALE * self.has_class(first, classes.FEMALE_NAME)
        )
        generic_classes = classes.GENERIC_NOUN | classes.GENERIC_MODIFIER | classes.STOP_WORD
        self.is_generic = count_words(self.word_classes & generic_classes == 0) == 0
        self.character_counts = pc.utf8_length(texts).to_numpy()
        # A nickname is a word in quotes or brackets between two others.
        is_quoted = np.isin(terms.text.fold_case(terms.starts[words] - 1), [ord(c) for c in "\"'("])
        nicknames = np.flatnonzero(is_quoted & ~self.is_letter[:-1])
        nicknames = nicknames[
            (nicknames > first[parents[nicknames]]) & (nicknames < last[parents[nicknames]])
        ]
        self.nicknames = np.zeros(count, dtype=np.uint64)
        self.nicknames[parents[nicknames]] = self.word_hashes[nicknames]

    def has_class(self, words: Array, mask: int) -> Array:
        return self.word_classes[words] & mask > 0

    def list_words(self, names: Array) -> tuple[Array, Array]:
        """Return pairs of an index into `names` and one of that name's words."""
        counts = self.word_counts[names]
        return get_parent_indices(counts), concatenate_ranges(self.first_words[names], counts)

    def hash_initials(self, names: Array) -> Array:
        """Return the term hash of the acronym of each of `names`."""
        indices, words = self.list_words(names)
        is_kept = ~self.has_class(words, classes.STOP_WORD) | (
            words == self.first_words[names][indices]
        )
        lengths = np.bincount(indices[is_kept], minlength=len(names))
        return hash_code_points(self.word_initials[words[is_kept]], lengths)

    def mark_personal_variants(self, short: Array, long: Array) -> Array:
        """Return which `short` names are the `long` one with initials, or fewer given names."""
        long_pairs, long_words = self.list_words(long)
        pairs, words = self.list_words(short)

        def mark_values_in_long_name(long_values: Array, values: Array) -> Array:
            long_keys = extend_phrase_hashes(
                long_pairs.astype(np.uint64), long_values.astype(np.uint64)
            )
            keys = extend_phrase_hashes(pairs.astype(np.uint64), values.astype(np.uint64))
            return pd.Index(keys).isin(long_keys)

        long_initials = self.word_initials[long_words] * (
            long_words != self.last_words[long][long_pairs]
        )
        initials = self.word_initials[words]
        is_found = mark_values_in_long_name(self.word_hashes[long_words], self.word_hashes[words])
        is_found |= mark_values_in_long_name(long_initials, initials) & self.is_letter[words]
        is_found |= (
            mark_values_in_long_name(long_initials * self.is_letter[long_words], initials)
            & (words == self.first_words[short][pairs])
            & self.is_letter[self.first_words[long]][pairs]
        )
        has_surname = (
            self.word_hashes[self.last_words[short]] == self.word_hashes[self.last_words[long]]
        )
        has_suffix = (self.suffixes[short] == 0) | (self.suffixes[short] == self.suffixes[long])
        return has_surname & has_suffix & (np.bincount(pairs[~is_found], minlength=len(short)) == 0)

    def mark_prefixes(self, short: Array, long: Array) -> Array:
        """Return which `short` names have the first words of the `long` one, which has more."""
        pairs, words = self.list_words(short)
        shifts = self.first_words[long] - self.first_words[short]
        differs = self.word_hashes[words] != self.word_hashes[words + shifts[pairs]]
        return np.bincount(pairs[differs], minlength=len(short)) == 0

    def _hash_suffixes(self, words: Array) -> Array:
        hashes = self.word_hashes[words]
        for long, short in _SUFFIX_ABBREVIATIONS.items():
            hashes[hashes == long] = short
        return hashes

    def _hash_words(self) -> Array:
        keys, active = np.zeros(len(self.texts), dtype=np.uint64), np.flatnonzero(self.word_counts)
        for step in range(self.word_counts.max(initial=0)):
            keys[active] = extend_phrase_hashes(
                keys[active], self.word_hashes[self.first_words[active] + step]
            )
            active = active[self.word_counts[active] > step + 1]
        return keys

    def _find_noun_types(self, first: Array, last: Array, has_legal_suffix: Array) -> Array:
        """Return the type that each name's head noun implies. It is last, or before "of"."""
        connectors = np.append(
            np.flatnonzero(self.word_classes & classes.OF), len(self.word_classes)
        )
        heads = np.minimum(connectors[np.searchsorted(connectors, first + 1)] - 1, last)
        conditions = [has_legal_suffix, *(self.has_class(heads, mask) for mask in _NOUN_TYPES)]
        conditions.append((last > first) & self.has_class(first, classes.LOCATION_PREFIX))
        return np.select(
            conditions, [EntityType.ORGANIZATION, *_NOUN_TYPES.values(), EntityType.LOCATION], 0
        )
