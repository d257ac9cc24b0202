"""Classifies every term of a batch with one hash table lookup."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from factmill.core.ragged_arrays import Array
from factmill.udfs.text import english
from factmill.udfs.text.characters import DIGIT, LOWER, UPPER
from factmill.udfs.text.terms import Terms, hash_words

# Bits of a word's class mask. They are plain integers, as enum.IntFlag is slow in NumPy code.
(
    STOP_WORD,
    COMMON_WORD,
    GIVEN_NAME,
    MONTH,
    CALENDAR_WORD,
    OPENER,
    ARTICLE,
    LOCATIVE,
    HONORIFIC,
    JOB_TITLE,
    JOB_MODIFIER,
    RANK,
    PARTICLE,
    GENERATION_SUFFIX,
    LEGAL_SUFFIX,
    LOCATION_PREFIX,
    ABBREVIATION,
    GENERIC_NOUN,
    EVENT_NOUN,
    OF,
    AND,
    PERSONAL_PRONOUN,
    NEUTER_PRONOUN,
    ANAPHORIC_NOUN,
    FINITE_VERB,
    DESCRIPTOR,
    LOCATION_NOUN,
    SUBDIVISION_NOUN,
    DOMAIN_SUFFIX,
    OCCUPATION,
    ORGANIZATION_NOUN,
    PLACE_SUFFIX,
    COMPANY_NOUN,
    GENERIC_MODIFIER,
    CORPORATE_VERB,
    MALE_NAME,
    FEMALE_NAME,
    MALE_TITLE,
    FEMALE_TITLE,
    ABSTRACT_NOUN,
    ADVERB,
) = (1 << bit for bit in range(41))

_ENGLISH_CLASSES: dict[int, Collection[str]] = {
    CALENDAR_WORD: english.CALENDAR_WORDS,
    OPENER: english.SENTENCE_OPENERS,
    ARTICLE: english.ARTICLES,
    LOCATIVE: english.LOCATIVE_PREPOSITIONS,
    OF: ["of", "for"],
    AND: ["and"],
    PERSONAL_PRONOUN: ["he", "him", "his", "she", "her"],
    NEUTER_PRONOUN: ["it", "its"],
    ANAPHORIC_NOUN: english.ORGANIZATION_ANAPHORS
    | english.LOCATION_ANAPHORS
    | english.WORK_ANAPHORS
    | english.OTHER_ANAPHORS,
    CORPORATE_VERB: english.CORPORATE_VERBS,
    FINITE_VERB: english.FINITE_VERBS,
}
# These words occur in names in any language.
_NAME_CLASSES: dict[int, Collection[str]] = {
    HONORIFIC: english.HONORIFICS,
    JOB_TITLE: english.JOB_TITLES,
    JOB_MODIFIER: english.JOB_MODIFIERS,
    RANK: english.RANKS,
    PARTICLE: english.NAME_PARTICLES,
    GENERATION_SUFFIX: english.GENERATION_SUFFIXES,
    LEGAL_SUFFIX: english.LEGAL_SUFFIXES,
    LOCATION_PREFIX: english.LOCATION_PREFIXES,
    ABBREVIATION: english.ABBREVIATIONS - english.WORD_ABBREVIATIONS,
    GENERIC_NOUN: english.GENERIC_NOUNS,
    EVENT_NOUN: english.EVENT_NOUNS,
    LOCATION_NOUN: english.LOCATION_NOUNS,
    SUBDIVISION_NOUN: english.SUBDIVISION_NOUNS,
    DOMAIN_SUFFIX: english.DOMAIN_SUFFIXES,
    OCCUPATION: english.OCCUPATIONS,
    ORGANIZATION_NOUN: english.ORGANIZATION_NOUNS,
    PLACE_SUFFIX: english.PLACE_SUFFIXES,
    COMPANY_NOUN: english.COMPANY_NOUNS,
    GENERIC_MODIFIER: english.GENERIC_MODIFIERS,
    MALE_TITLE: english.MALE_TITLES,
    FEMALE_TITLE: english.FEMALE_TITLES,
}


class WordClassifier:
    """Holds the built-in classes for `language`, and `word_hashes`, which are keyed by class."""

    def __init__(self, language: str, word_hashes: Mapping[int, Array]) -> None:
        built_in = _NAME_CLASSES | (_ENGLISH_CLASSES if language.partition("-")[0] == "en" else {})
        by_class = {bit: hash_words(words) for bit, words in built_in.items()} | dict(word_hashes)
        hashes = np.unique(np.concatenate(list(by_class.values())))
        # The last element is the mask of unlisted words, whose index is -1.
        self._masks = np.zeros(len(hashes) + 1, dtype=np.uint64)
        for bit, members in by_class.items():
            self._masks[np.searchsorted(hashes, members)] |= bit
        self._index = pd.Index(hashes)

    def classify_terms(self, terms: Terms) -> Array:
        """Return the class mask of each term."""
        return self._masks[self._index.get_indexer(pd.Index(terms.hashes))]


class TermFeatures:
    """Per-term arrays that the linking rules share. No rule looks across a sentence start."""

    def __init__(self, terms: Terms, classes: Array, sentence_starts: Array) -> None:
        self.terms, self.classes = terms, classes
        self._class_masks: dict[int, Array] = {}
        self.starts_sentence = terms.mark_terms_at(sentence_starts)
        self.sentence_indices = np.cumsum(self.starts_sentence) - 1
        self.first_characters = terms.text.fold_case(terms.starts)
        self.is_lower, self.is_digit = (
            terms.character_classes == LOWER,
            terms.character_classes == DIGIT,
        )
        self.is_second_upper = (terms.text.character_classes[terms.starts + 1] == UPPER) & (
            terms.lengths > 1
        )
        # The second condition is for names such as eBay.
        self.is_capitalized = (terms.character_classes == UPPER) | (
            self.is_lower & self.is_second_upper
        )
        self.touches_previous = np.roll(terms.ends, 1) == terms.starts
        follows_tab = terms.text.code_points[terms.starts - 1] == ord("\t")
        self.starts_column = follows_tab | (terms.starts - np.roll(terms.ends, 1) > 2)
        self.is_full_stop = self.is_symbol(".") & self.touches_previous
        # An en dash between words separates them, as in a route from one town to another.
        self.is_hyphen = self.is_symbol("-") & (terms.text.code_points[terms.starts] != ord("–"))
        self.is_hyphen &= self.touches_previous & np.roll(self.touches_previous, -1)
        # Capitalization is uninformative at the start of a sentence, a quotation or a list item.
        opens_clause = self.is_symbol('":(•*-#') & ~self.is_hyphen
        self.starts_clause = self.starts_sentence | self.shift_forward(opens_clause)

    def has_class(self, mask: int) -> Array:
        """Return which terms have one of the classes in `mask`, as a new array."""
        if mask not in self._class_masks:
            self._class_masks[mask] = (self.classes & mask).astype(bool)
        return self._class_masks[mask].copy()

    def is_symbol(self, symbols: str) -> Array:
        """Return which terms are one of the characters of `symbols`."""
        return np.logical_or.reduce([self.first_characters == ord(symbol) for symbol in symbols])

    def has_class_at(self, indices: Array, mask: int) -> Array:
        return self.classes[indices] & mask > 0

    def is_symbol_at(self, indices: Array, symbols: str) -> Array:
        characters = self.first_characters[indices]
        return np.logical_or.reduce([characters == ord(symbol) for symbol in symbols])

    def shift_forward(self, mask: Array) -> Array:
        """Return which terms directly follow a term of `mask` in their sentence."""
        shifted = np.zeros(len(mask), dtype=bool)
        np.greater(mask[:-1], self.starts_sentence[1:], out=shifted[1:])
        return shifted

    def shift_backward(self, mask: Array) -> Array:
        """Return which terms directly precede a term of `mask` in their sentence."""
        shifted = np.zeros(len(mask), dtype=bool)
        np.greater(mask[1:], self.starts_sentence[1:], out=shifted[:-1])
        return shifted
