"""Finds anaphors, and computes the context flags of every mention, with array operations."""

import numpy as np

from factmill.core.ragged_arrays import Array
from factmill.udfs.linking import mentions as flags
from factmill.udfs.linking.ner import TermLabels
from factmill.udfs.text import word_classes as classes
from factmill.udfs.text.characters import DIGIT
from factmill.udfs.text.terms import hash_word
from factmill.udfs.text.word_classes import TermFeatures

_MAX_INTRODUCTION_TERMS = 12
_THE, _HIM, _HIS, _HER = (hash_word(word) for word in ("the", "him", "his", "her"))


class MentionContext:
    def __init__(self, features: TermFeatures, labels: TermLabels) -> None:
        self._features, self._labels = features, labels
        self._is_title = (
            features.has_class(classes.JOB_TITLE | classes.RANK) & features.is_capitalized
        )
        self._is_subject = self._mark_subject_positions()

    def _mark_subject_positions(self) -> Array:
        """Return which terms begin a sentence, or follow a phrase such as "In 1990,"."""
        features = self._features
        first_terms = np.flatnonzero(features.starts_sentence)
        first = first_terms[features.sentence_indices]
        is_function_word = features.has_class(classes.STOP_WORD | classes.OPENER)
        is_function_word &= ~features.has_class(
            classes.ARTICLE | classes.PERSONAL_PRONOUN | classes.NEUTER_PRONOUN
        )
        is_early = is_function_word[first] & (
            np.arange(len(first)) - first <= _MAX_INTRODUCTION_TERMS
        )
        verbs = np.cumsum(features.has_class(classes.FINITE_VERB))
        is_early &= verbs == verbs[first]
        ends_phrase = (
            features.is_symbol(",")
            | features.is_digit
            | (features.starts_sentence & features.has_class(classes.OPENER))
        )
        is_subject = features.starts_sentence | (is_early & features.shift_forward(ends_phrase))
        is_prefix = self._is_title | features.has_class(classes.ARTICLE) | features.is_symbol('".')
        for _ in range(2):
            is_subject |= features.shift_forward(is_subject & is_prefix)
        # The subject of "Her son John Oakes left" is the son.
        precedes_name = features.shift_backward(
            features.is_lower & ~is_function_word & features.shift_backward(features.is_capitalized)
        )
        is_possessive = (features.terms.hashes == _HIS) | (features.terms.hashes == _HER)
        is_apposition = is_subject & is_possessive & precedes_name
        return (is_subject & ~is_apposition) | features.shift_forward(
            features.shift_forward(is_apposition)
        )

    def find_anaphors(self) -> tuple[Array, Array, Array]:
        """Return the spans of terms of pronouns and of phrases like "the firm", and their flags."""
        features, hashes = self._features, self._features.terms.hashes
        is_plain = ~features.is_second_upper & ~features.shift_backward(features.is_symbol("-/"))
        pronouns = np.flatnonzero(features.has_class(classes.PERSONAL_PRONOUN) & is_plain)
        is_content = (features.terms.character_classes >= DIGIT) & ~features.has_class(
            classes.ARTICLE | classes.LOCATIVE | classes.OF | classes.AND
        )
        is_object = (hashes[pronouns] == _HIM) | (
            (hashes[pronouns] == _HER) & ~features.shift_backward(is_content)[pronouns]
        )
        neuters = np.flatnonzero(
            features.has_class(classes.NEUTER_PRONOUN) & self._is_subject & is_plain
        )
        is_modifier = features.shift_backward(
            features.has_class(classes.OF | classes.ANAPHORIC_NOUN | classes.GENERIC_NOUN)
            | features.is_capitalized
        )
        is_noun = (
            features.has_class(classes.ANAPHORIC_NOUN) & is_plain & ~is_modifier & features.is_lower
        )
        is_company = (
            features.has_class(classes.ANAPHORIC_NOUN) & features.is_capitalized & ~is_modifier
        )
        is_phrase = (features.shift_backward(is_noun) & self._is_subject) | features.shift_backward(
            is_company
        )
        phrases = np.flatnonzero((hashes == _THE) & is_phrase)
        starts = np.concatenate([pronouns, neuters, phrases])
        ends = np.concatenate([pronouns + 1, neuters + 1, phrases + 2])
        kinds = np.full(len(starts), flags.IS_NOMINAL)
        kinds[: len(pronouns)] = flags.IS_PRONOUN | flags.IS_OBJECT_PRONOUN * is_object
        return starts, ends, kinds

    def compute_flags(self, starts: Array, ends: Array, is_new_name: Array) -> Array:
        """Return the context flags of the mentions with these spans of terms."""
        features, labels = self._features, self._labels

        def mark_spans_after(mask: Array) -> Array:
            return features.shift_forward(mask)[starts]

        titles = starts - 1 - mark_spans_after(features.is_full_stop)
        has_title = features.is_capitalized[titles] & ~features.is_second_upper[titles]
        has_title &= (features.sentence_indices[titles] == features.sentence_indices[starts]) & (
            titles >= 0
        )
        has_honorific = has_title & features.has_class_at(titles, classes.HONORIFIC)
        is_quote = features.is_symbol('"')
        is_bracket = features.is_symbol("(")
        is_bracket |= features.shift_forward(is_bracket) & is_quote
        word_classes = features.classes[starts]
        opens_clause = features.starts_clause[starts] & ~mark_spans_after(is_bracket)
        is_doubtful = (
            is_new_name & (ends - starts == 1) & opens_clause & ~features.is_second_upper[starts]
        )
        is_doubtful &= ~(
            mark_spans_after(is_quote)
            & features.shift_backward(is_quote | features.shift_backward(is_quote))[starts]
        )
        is_doubtful &= features.is_capitalized[starts] & ~labels.is_name[starts]
        has_verb = features.shift_backward(features.has_class(classes.FINITE_VERB))[starts]
        is_common = word_classes & (classes.COMMON_WORD | classes.GIVEN_NAME) == classes.COMMON_WORD
        is_doubtful &= is_common | (
            labels.is_available & ~has_verb & (word_classes & classes.GIVEN_NAME == 0)
        )
        # "a degree in Sociology"
        is_abstract = (
            is_new_name & (ends - starts == 1) & (word_classes & classes.ABSTRACT_NOUN > 0)
        )
        is_abstract &= ~labels.is_name[starts] & ~features.is_second_upper[starts]
        is_doubtful |= is_abstract & ~mark_spans_after(is_quote) & ~has_honorific
        return (
            flags.IS_SUBJECT * self._is_subject[starts]
            | flags.IS_DOUBTFUL * is_doubtful
            | flags.AFTER_HONORIFIC * has_honorific
            | flags.AFTER_MALE_TITLE
            * (has_title & features.has_class_at(titles, classes.MALE_TITLE))
            | flags.AFTER_FEMALE_TITLE
            * (has_title & features.has_class_at(titles, classes.FEMALE_TITLE))
            | flags.AFTER_CORPORATE_VERB
            * mark_spans_after(features.has_class(classes.CORPORATE_VERB))
            | flags.AFTER_LOCATIVE * mark_spans_after(features.has_class(classes.LOCATIVE))
            | flags.AFTER_ARTICLE * mark_spans_after(features.has_class(classes.ARTICLE))
            | flags.AFTER_BRACKET * mark_spans_after(is_bracket)
        )
