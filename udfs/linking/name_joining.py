"""Decides which consecutive capitalized words belong to one name."""

import numpy as np

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array
from factmill.udfs.linking.ner import TermLabels
from factmill.udfs.linking.spans import count_in_spans
from factmill.udfs.text import word_classes as classes
from factmill.udfs.text.word_classes import TermFeatures

_MAX_GAP_TERMS = 3
# A word of up to this many letters, followed by a full stop in mid-sentence, is an abbreviation.
_MAX_ABBREVIATION_LENGTH = 4


def join_words(
    features: TermFeatures, labels: TermLabels, is_word: Array, match_indices: Array
) -> tuple[Array, Array]:
    """Return runs of words as spans of terms. `match_indices` is each term's KB match or -1."""
    words = np.flatnonzero(is_word)
    left, right = words[:-1], words[1:]
    is_near = right - left <= _MAX_GAP_TERMS + 1
    is_near &= features.sentence_indices[left] == features.sentence_indices[right]
    is_near &= count_in_spans(features.starts_column, left + 1, right + 1) == 0
    near = np.flatnonzero(is_near)
    pairs = _WordPairs(features, labels, left[near], right[near], match_indices)
    continues_run = np.zeros(len(words), dtype=bool)
    continues_run[near + 1] = (
        pairs.mark_same_match()
        | pairs.mark_nicknames()
        | (pairs.mark_connected_pairs() & ~pairs.mark_name_starts(is_word))
    )
    return words[~continues_run], words[~np.roll(continues_run, -1)] + 1


class _WordPairs:
    """Pairs of consecutive words of a sentence, with the terms from `first` to `last` between."""

    def __init__(
        self, features: TermFeatures, labels: TermLabels, left: Array, right: Array, matches: Array
    ) -> None:
        self._features, self._labels, self._matches = features, labels, matches
        self._left, self._right = left, right
        is_short = features.terms.lengths[left] <= _MAX_ABBREVIATION_LENGTH
        is_short |= features.has_class_at(left, classes.ABBREVIATION)
        self._first = np.minimum(left + 1 + (features.is_full_stop[left + 1] & is_short), right)
        self._last = right - 1
        self._ner_types = np.where(labels.mark_same_name(left, right), labels.types[left], 0)

    def mark_same_match(self) -> Array:
        return (self._matches[self._left] == self._matches[self._right]) & (
            self._matches[self._left] >= 0
        )

    def mark_connected_pairs(self) -> Array:
        """Return which pairs are adjacent, or linked by a connector that occurs in names."""
        features, first, last = self._features, self._first, self._last
        is_particle = features.has_class_at(first, classes.PARTICLE)
        touches_right = features.touches_previous[self._right]
        has_apostrophe = (
            features.is_symbol_at(last, "'") & features.touches_previous[last] & touches_right
        )
        takes_of = self._mark_of_phrases()
        one_term = (
            is_particle
            | takes_of
            | has_apostrophe
            | features.is_hyphen[first]
            | features.is_symbol_at(first, "&")
            | self._mark_suffixes()
            | self._mark_conjunctions()
        )
        two_terms = (
            (is_particle & (features.has_class_at(last, classes.PARTICLE) | touches_right))
            | (has_apostrophe & features.is_symbol_at(first, "dl"))
            | (
                takes_of
                & features.is_symbol_at(first, "o")
                & features.has_class_at(last, classes.ARTICLE)
            )
            | self._mark_possessives()
        )
        three_terms = features.is_hyphen[first] & features.is_hyphen[last]  # Stoke-on-Trent
        is_title = (
            (self._ner_types == EntityType.MISCELLANEOUS)
            & features.has_class_at(first, classes.STOP_WORD)
            & features.has_class_at(last, classes.STOP_WORD)
            & ~features.has_class_at(first, classes.FINITE_VERB)
        )
        return np.choose(self._right - first, [True, one_term, two_terms, three_terms]) | is_title

    def _mark_of_phrases(self) -> Array:
        """Return the pairs in "Bank of England", and not those in "Ivo Marsh of Ashford"."""
        features, left = self._features, self._left
        is_head = features.has_class_at(left, classes.GENERIC_NOUN)
        is_head &= ~features.has_class_at(left, classes.LEGAL_SUFFIX)
        is_recognized = np.isin(
            self._ner_types, [EntityType.ORGANIZATION, EntityType.MISCELLANEOUS]
        )
        is_recognized &= features.has_class_at(left, classes.COMMON_WORD)
        is_head |= is_recognized & features.is_symbol_at(self._first, "o")
        is_modified = (features.is_capitalized | features.is_digit)[
            left - 1
        ] & ~features.starts_sentence[left]
        is_modified &= ~features.has_class_at(left - 1, classes.ARTICLE)
        is_complete = features.has_class_at(left, classes.SUBDIVISION_NOUN) & is_modified
        is_complete |= features.has_class_at(left, classes.LOCATION_NOUN) & features.is_symbol_at(
            self._first, "f"
        )
        return features.has_class_at(self._first, classes.OF) & is_head & ~is_complete

    def _mark_suffixes(self) -> Array:
        """Return the pairs in "Acme, Inc.", "Acme, L.P." and "Marsh, Jr."."""
        features, right = self._features, self._right
        is_suffix = features.has_class_at(right, classes.LEGAL_SUFFIX | classes.GENERATION_SUFFIX)
        is_suffix |= features.is_symbol_at(right, "l") & (features.terms.lengths[right] == 1)
        return features.is_symbol_at(self._first, ",") & is_suffix

    def _mark_conjunctions(self) -> Array:
        features = self._features
        is_conjunction = features.has_class_at(self._first, classes.AND)
        is_conjunction &= features.has_class_at(self._left, classes.COMMON_WORD)
        is_conjunction &= ~features.has_class_at(self._left, classes.GENERIC_NOUN)
        # "School of Law and Ashford College" names two organizations.
        is_noun = features.has_class(classes.GENERIC_NOUN)
        follows_of = features.shift_forward(features.has_class(classes.OF))[self._left]
        is_conjunction &= ~(follows_of & (is_noun | features.shift_backward(is_noun))[self._right])
        # "Hospital for Neurology and Neurosurgery"
        is_list = features.shift_forward(
            features.shift_forward(features.has_class(classes.ORGANIZATION_NOUN))
        )[self._left]
        is_list &= follows_of & ~features.shift_backward(features.is_capitalized)[self._right]
        is_list &= features.has_class_at(self._left, classes.ABSTRACT_NOUN) & (
            self._matches[self._right] < 0
        )
        return is_conjunction & (is_list | (self._ner_types == EntityType.ORGANIZATION))

    def _mark_possessives(self) -> Array:
        """Return the pairs in "Hell's Kitchen", and not those in "Ashford's Grand Hotel"."""
        features, labels, left = self._features, self._labels, self._left
        is_possessive = features.is_symbol_at(self._first, "'") & features.is_symbol_at(
            self._last, "s"
        )
        is_possessive &= (
            features.touches_previous[self._first] & features.touches_previous[self._last]
        )
        is_one_name = np.isin(self._ner_types, [EntityType.LOCATION, EntityType.MISCELLANEOUS])
        is_one_name |= features.has_class_at(self._right, classes.GENERIC_NOUN)
        if labels.is_available:
            is_one_name |= ~labels.is_name[left]
        is_owner = (self._matches[left] >= 0) | (labels.is_name[left] & (self._ner_types == 0))
        return is_possessive & is_one_name & ~is_owner

    def mark_name_starts(self, is_word: Array) -> Array:
        """Return which pairs have an adjective or a title on the left and a name on the right."""
        features, labels, left, right = self._features, self._labels, self._left, self._right
        is_adjacent = right - left == 1
        starts_ner_span = labels.is_name[right] & (self._ner_types == 0)
        follows_adjective = starts_ner_span & (labels.types[left] == EntityType.GROUP)
        follows_adjective &= ~features.has_class_at(right, classes.GENERIC_NOUN)
        precedes_word = features.shift_backward(
            is_word & ~features.has_class(classes.GENERIC_NOUN)
        )[right]
        is_modifier = ~features.has_class_at(
            left, classes.GIVEN_NAME | classes.LOCATION_PREFIX | classes.RANK
        )
        is_modifier &= is_adjacent & precedes_word & (features.terms.lengths[left] > 1)
        is_title = features.has_class_at(left, classes.OCCUPATION)
        is_title |= (
            starts_ner_span
            & (labels.types[right] == EntityType.PERSON)
            & (labels.types[left] != EntityType.PERSON)
        )
        starts_person = features.has_class_at(right, classes.GIVEN_NAME) & is_title
        is_rank = features.has_class(classes.RANK) & features.shift_backward(
            features.has_class(classes.GIVEN_NAME)
        )
        starts_person |= is_rank[right] & (
            (self._matches[left] >= 0) | (labels.types[left] == EntityType.GROUP)
        )
        return follows_adjective | (is_modifier & starts_person)

    def mark_nicknames(self) -> Array:
        """Return the two pairs around the nickname in 'Wilfried "Willi" Schneider'."""
        features, left, right = self._features, self._left, self._right
        is_initial = features.terms.lengths[left] == 1
        between, touches = np.where(is_initial, self._first, left + 1), features.touches_previous
        is_single = right - between == 1
        has_particle = (right - between == 2) & features.has_class_at(right - 1, classes.PARTICLE)
        opens = (
            is_single & features.is_symbol_at(between, "\"'(") & ~touches[between] & touches[right]
        )
        closes = (
            (is_single | has_particle)
            & features.is_symbol_at(between, "\"')")
            & touches[between]
            & ~touches[right]
        )
        is_given = features.has_class(classes.GIVEN_NAME)
        is_person = (
            is_given[left] | is_given[right] | (self._labels.types[left] == EntityType.PERSON)
        )
        opens &= (is_person | features.is_symbol_at(between, '"')) & ~features.is_second_upper[
            right
        ]
        is_chained = np.roll(left, -1) == right
        # The initials in 'Edda "E. J." Marsh' are two words.
        opens_initials = opens & is_chained & np.roll(is_initial & is_chained, -1)
        opens_initials &= np.roll(is_initial & closes, -2)
        opens &= np.roll(closes, -1) & is_chained
        return opens | np.roll(opens, 1) | opens_initials | np.roll(opens_initials, 2)
