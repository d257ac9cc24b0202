"""Finds names as runs of capitalized words, guided by NER."""

import numpy as np

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array, concatenate_ranges, get_parent_indices
from factmill.udfs.linking.lexicon import Matches
from factmill.udfs.linking.name_joining import join_words
from factmill.udfs.linking.ner import TermLabels
from factmill.udfs.linking.spans import count_in_spans
from factmill.udfs.text import word_classes as classes
from factmill.udfs.text.characters import LOWER, SYLLABIC, UNCASED
from factmill.udfs.text.word_classes import TermFeatures

MAX_NAME_TERMS = 16
# A run of this many words, in a sentence with no lower-case content word, is a headline.
_MIN_HEADLINE_WORDS = 5
_MAX_TITLE_MODIFIERS = 3
# Hebrew. The caseless letters before it are phonetic symbols.
_FIRST_CASELESS_LETTER = 0x590
_PRONOUN = classes.PERSONAL_PRONOUN | classes.NEUTER_PRONOUN


class NameDetector:
    """Finds runs in one batch. A run contains each KB match that it overlaps.

    With `requires_ner`, as in a language that capitalizes nouns, a name must be recognized.
    """

    def __init__(
        self,
        features: TermFeatures,
        labels: TermLabels,
        matches: Matches,
        is_value: Array,
        requires_ner: bool,
    ) -> None:
        self._features, self._labels, self._is_value = features, labels, is_value
        lengths = matches.ends - matches.starts
        self._match_lengths = np.zeros(len(features.terms), dtype=np.int64)
        self._match_lengths[matches.starts] = lengths
        self._match_indices = np.full(len(features.terms), -1)
        self._match_indices[concatenate_ranges(matches.starts, lengths)] = get_parent_indices(
            lengths
        )
        self.is_word = self._mark_words(requires_ner)
        # A match that ends in lower case, such as "Crohn disease", is no part of a longer name.
        is_proper = ~features.is_lower[matches.ends - 1] | features.is_capitalized[matches.ends - 1]
        is_proper &= count_in_spans(features.is_capitalized, matches.starts, matches.ends) > 0
        is_fixed = ~is_proper | (lengths > 1)
        fixed_terms = concatenate_ranges(matches.starts[is_fixed], lengths[is_fixed])
        self.is_word[fixed_terms] = np.repeat(is_proper[is_fixed], lengths[is_fixed])

    def find_runs(self) -> tuple[Array, Array]:
        """Return the sorted spans of terms that look like names."""
        starts, ends = join_words(self._features, self._labels, self.is_word, self._match_indices)
        starts = starts + self._mark_invalid_starts(starts, ends)
        is_plausible = self._mark_plausible_runs(starts, ends)
        starts, ends = starts[is_plausible], ends[is_plausible]
        is_unknown = self._match_lengths[starts] != ends - starts
        prefix_lengths = self._mark_prefixed_runs(starts, ends) & is_unknown
        return starts - prefix_lengths, ends + self._count_suffix_terms(starts, ends, is_unknown)

    def find_quoted_titles(self) -> tuple[Array, Array]:
        """Return the spans of terms that are in quotes and in title case: "Tree by the River"."""
        features = self._features
        quotes = np.flatnonzero(features.is_symbol('"'))
        opening, closing = quotes[:-1], quotes[1:]
        starts, ends = opening + 1, closing - features.is_symbol_at(closing - 1, ",.")
        is_content = features.is_lower & ~features.has_class(classes.STOP_WORD)
        is_title = (
            features.is_capitalized[starts]
            & features.touches_previous[starts]
            & (features.sentence_indices[opening] == features.sentence_indices[closing])
            & (ends - starts <= MAX_NAME_TERMS)
            & ~features.has_class_at(ends - 1, classes.ARTICLE | classes.LOCATIVE)
            & (count_in_spans(is_content & ~features.touches_previous, starts, ends) == 0)
            & (count_in_spans(features.is_capitalized, starts, ends) > 1)
        )
        return starts[is_title], ends[is_title]

    def _mark_words(self, requires_ner: bool) -> Array:
        """Return which terms can be words of a name."""
        features, labels, terms = self._features, self._labels, self._features.terms
        is_caseless = (terms.character_classes == UNCASED) | (terms.character_classes == SYLLABIC)
        is_caseless &= features.first_characters >= _FIRST_CASELESS_LETTER
        is_word = (features.is_capitalized | (is_caseless & labels.is_name)) & ~self._is_value
        is_letter = terms.lengths == 1
        is_initial = is_letter & features.shift_backward(
            features.is_full_stop | features.is_symbol("&")
        )
        is_recognized = labels.is_name & ~features.has_class(
            classes.ARTICLE | classes.LOCATIVE | _PRONOUN
        )
        is_given = features.has_class(classes.GIVEN_NAME) & features.shift_backward(is_word)
        is_quote = features.is_symbol('"')
        is_given |= features.shift_forward(is_quote) & features.shift_backward(is_quote)
        is_function_word = features.starts_clause & features.has_class(
            classes.STOP_WORD | classes.OPENER | classes.ADVERB
        )
        is_word &= (
            ~is_function_word | features.is_second_upper | is_initial | is_recognized | is_given
        )
        is_pronoun = features.is_symbol("i") & is_letter & ~is_initial
        is_word &= ~is_pronoun | features.shift_forward(is_word)
        if requires_ner:
            is_word &= labels.is_name
        return is_word & ~self._mark_titles(is_word)

    def _mark_titles(self, is_word: Array) -> Array:
        """Return which words are honorifics or job titles, as in "Chief Executive Officer"."""
        features = self._features
        precedes_noun = features.shift_backward(is_word & features.has_class(classes.GENERIC_NOUN))
        is_title = is_word & features.has_class(classes.JOB_TITLE) & ~precedes_noun
        is_modifier = is_word & features.has_class(classes.JOB_MODIFIER)
        is_title |= is_modifier & features.shift_forward(is_title)
        is_modifier |= is_word & features.has_class(classes.RANK)
        for _ in range(_MAX_TITLE_MODIFIERS):
            precedes_title = features.shift_backward(is_title)
            precedes_title |= features.shift_backward(features.is_hyphen & precedes_title)
            is_title |= is_modifier & precedes_title
        return is_title

    def _mark_invalid_starts(self, starts: Array, ends: Array) -> Array:
        """Return which runs start with an article, a rank, or a word that opens the sentence."""
        features, labels = self._features, self._labels
        second = np.minimum(starts + 1, ends - 1)
        has_noun = count_in_spans(features.has_class(classes.GENERIC_NOUN), starts, ends) > 0
        is_given = features.has_class_at(starts, classes.GIVEN_NAME)
        is_person = features.has_class_at(second, classes.GIVEN_NAME)
        is_person |= labels.types[second] == EntityType.PERSON
        is_rank = features.has_class_at(starts, classes.RANK) & is_person & ~is_given & ~has_noun
        is_rank &= ends - starts > 2

        is_common = features.has_class_at(starts, classes.COMMON_WORD) & ~is_given
        is_common &= ~features.has_class_at(starts, classes.LOCATION_PREFIX | classes.GENERIC_NOUN)
        is_common &= ~features.is_second_upper[starts] & (self._match_lengths[starts] == 0)
        precedes_name = (self._match_lengths[second] > 1) & ~has_noun
        precedes_name |= labels.is_name[second] & ~labels.is_name[starts]
        if not labels.is_available:
            precedes_name |= (self._match_lengths[second] == ends - second) & ~has_noun
        is_opener = features.starts_sentence[starts] & is_common & precedes_name

        is_article = features.has_class_at(starts, classes.ARTICLE) & (
            features.terms.lengths[starts] > 2
        )
        can_trim = (second > starts) & self.is_word[second] & (self._match_lengths[starts] <= 1)
        return (is_rank | is_opener | is_article) & can_trim

    def _mark_plausible_runs(self, starts: Array, ends: Array) -> Array:
        """Return which runs are neither headlines nor single words that name nothing."""
        features, terms = self._features, self._features.terms
        is_content = features.is_lower & (
            ~features.has_class(classes.STOP_WORD) | features.has_class(classes.FINITE_VERB)
        )
        is_prose = np.bincount(features.sentence_indices[is_content], minlength=len(terms)) > 0
        word_counts = count_in_spans(self.is_word & (terms.lengths > 1), starts, ends)
        is_headline = (word_counts >= _MIN_HEADLINE_WORDS) & ~is_prose[
            features.sentence_indices[starts]
        ]
        plain_classes = classes.STOP_WORD | classes.MONTH | classes.CALENDAR_WORD
        plain_classes |= (
            classes.RANK | classes.ABBREVIATION | classes.JOB_MODIFIER | classes.OCCUPATION
        )
        is_plain = features.has_class_at(starts, plain_classes) & ~features.is_second_upper[starts]
        is_plain &= self._labels.types[starts] != EntityType.PERSON
        is_plain |= (
            features.has_class_at(starts, classes.CALENDAR_WORD) & features.is_second_upper[starts]
        )
        # A full stop in mid-sentence marks an abbreviation such as "Fig. 2".
        is_abbreviated = features.shift_backward(
            features.is_full_stop & features.shift_backward(features.is_digit)
        )
        is_plain |= (terms.lengths[starts] == 1) | is_abbreviated[starts]
        return ~is_headline & ~(is_plain & (ends - starts == 1)) & (ends - starts <= MAX_NAME_TERMS)

    def _mark_prefixed_runs(self, starts: Array, ends: Array) -> Array:
        """Return which runs include the previous term: "2002 Winter Olympics", "de Havilland"."""
        features, previous = self._features, starts - 1
        is_free = ~features.starts_sentence[starts] & (self._match_indices[previous] < 0)
        is_free &= ~features.touches_previous[previous] & ~features.starts_column[starts]
        is_year = features.is_digit[previous] & (features.terms.lengths[previous] == 4)
        is_year &= ~features.shift_forward(self._is_value)[previous]
        is_event = count_in_spans(features.has_class(classes.EVENT_NOUN), starts, ends) > 0
        is_ordinal = features.is_digit[previous] & ~self._is_value[previous] & (ends - starts > 1)
        is_ordinal &= (
            features.terms.text.character_classes[features.terms.ends[previous] - 1] == LOWER
        )
        is_particle = (
            features.has_class_at(previous, classes.PARTICLE) & features.is_lower[previous]
        )
        is_particle &= features.shift_forward(features.has_class(classes.ARTICLE))[previous]
        return is_free & ((is_year & is_event) | is_ordinal | is_particle)

    def _count_suffix_terms(self, starts: Array, ends: Array, is_unknown: Array) -> Array:
        """Return how many following terms belong to each run, as in "Apollo 13" or "Acme.com"."""
        features, labels, terms = self._features, self._labels, self._features.terms
        last = ends - 1
        first, second = (np.minimum(ends + step, len(terms) - 1) for step in (0, 1))
        has_first = (
            features.sentence_indices[np.minimum(ends, len(terms) - 1)]
            == features.sentence_indices[last]
        )
        has_first &= (first > last) & (self._match_indices[first] < 0)
        has_second = has_first & (second > first) & features.touches_previous[first]
        has_second &= features.touches_previous[second] & (self._match_indices[second] < 0)

        is_code = features.is_hyphen[first] & features.is_digit[second] & ~self._is_value[second]
        is_domain = features.is_full_stop[first] & features.has_class_at(
            second, classes.DOMAIN_SUFFIX
        )
        is_syllable = features.is_hyphen[first] & (terms.lengths[second] <= 5)
        is_syllable |= features.is_symbol_at(first, "'") & (terms.lengths[second] > 2)
        is_person = labels.mark_same_name(last, second) & (labels.types[last] == EntityType.PERSON)
        is_syllable &= (is_person & (ends - starts > 1)) | ~features.has_class_at(
            second, classes.COMMON_WORD
        )
        is_syllable &= features.is_lower[second] & ~self.is_word[second] & is_unknown

        is_number = features.is_digit[first] & ~features.starts_column[first]
        is_number &= (terms.lengths[first] <= 3) | (
            (terms.lengths[first] == 4) & (labels.types[first] == EntityType.MISCELLANEOUS)
        )
        is_number &= ~features.shift_backward(self._is_value | features.is_symbol("%"))[first]
        is_noun = features.is_lower & ~features.has_class(classes.STOP_WORD)
        # The number in "Apollo 13 was" is a label, and that in "In Oslo 13 men" is a count.
        is_count = features.shift_backward(is_noun & ~features.has_class(classes.FINITE_VERB))[
            first
        ]
        has_verb = features.shift_backward(features.has_class(classes.FINITE_VERB))[first]
        is_label = is_unknown & ~is_count & (has_verb | ~features.starts_sentence[last])
        is_recognized = labels.mark_same_name(last, first) & (
            labels.types[last] != EntityType.PERSON
        )

        is_abbreviation = (
            (terms.lengths[last] == 1) & features.is_full_stop[last - 1] & (ends - starts > 1)
        )
        is_abbreviation |= features.has_class_at(last, classes.ABBREVIATION)
        takes_one = (is_number & (is_label | is_recognized)) | (
            features.is_full_stop[first] & is_abbreviation & is_unknown
        )
        return np.select(
            [has_second & (is_code | is_domain | is_syllable), has_first & takes_one], [2, 1], 0
        )
