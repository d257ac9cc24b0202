"""Decides between a run of capitalized words and the KB matches inside it.

The longer name wins, unless the run is better explained as KB names next to other words.
"""

import numpy as np

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import (
    Array,
    concatenate_ranges,
    get_parent_indices,
    mark_group_starts,
)
from factmill.udfs.linking.lexicon import Matches
from factmill.udfs.linking.spans import mark_covered_positions
from factmill.udfs.text import word_classes as classes
from factmill.udfs.text.characters import DIGIT, UPPER
from factmill.udfs.text.word_classes import TermFeatures


def resolve_nested_names(
    features: TermFeatures,
    is_word: Array,
    runs: tuple[Array, Array],
    can_override: Array,
    matches: Matches,
    match_types: Array,
) -> tuple[Array, Array, Matches]:
    """Return the spans of the names that the KB lacks, and the matches outside them.

    Only the `runs` that `can_override` may replace a match.
    """
    starts, ends = runs
    first = np.searchsorted(matches.starts, starts)
    counts = np.searchsorted(matches.starts, ends) - first
    is_exact = (np.append(matches.starts, -1)[first] == starts) & (
        np.append(matches.ends, -1)[first] == ends
    )
    nested = np.flatnonzero((counts > 0) & ~is_exact & can_override)
    inner = concatenate_ranges(first[nested], counts[nested])
    analysis = _RunAnalysis(
        features,
        is_word,
        starts[nested],
        ends[nested],
        counts[nested],
        matches.select_spans(inner),
        match_types[inner],
    )
    is_same_entity = analysis.mark_same_entities()
    is_sequence = analysis.mark_sequences() & ~is_same_entity
    is_longer_name = ~is_same_entity & ~is_sequence

    is_kept = np.ones(len(matches), dtype=bool)
    is_kept[inner] = np.repeat(~is_longer_name, counts[nested])
    new = np.append(np.flatnonzero(counts == 0), nested[is_longer_name])
    # A match may start with an article, as "the Bee" does in "the Bee Gees".
    has_article = (
        features.has_class_at(starts[new], classes.ARTICLE) & features.is_lower[starts[new]]
    )
    other_starts, other_ends = analysis.find_other_names(is_sequence)
    return (
        np.append(starts[new] + has_article, other_starts),
        np.append(ends[new], other_ends),
        matches.select_spans(is_kept),
    )


class _RunAnalysis:
    """Runs that each contain `match_counts` of `matches`, and some other terms."""

    def __init__(
        self,
        features: TermFeatures,
        is_word: Array,
        starts: Array,
        ends: Array,
        match_counts: Array,
        matches: Matches,
        types: Array,
    ) -> None:
        self._features, self._starts, self._ends = features, starts, ends
        self._matches, self._types, self._match_counts = matches, types, match_counts
        self._match_runs, self._last_matches = (
            get_parent_indices(match_counts),
            np.cumsum(match_counts) - 1,
        )
        terms = concatenate_ranges(starts, ends - starts)
        is_other = (
            is_word[terms]
            & ~mark_covered_positions(matches.starts, matches.ends, len(is_word))[terms]
        )
        self._words, self._word_runs = terms[is_other], get_parent_indices(ends - starts)[is_other]
        self._word_counts = np.bincount(self._word_runs, minlength=len(starts))

    def _count_words(self, mask: Array) -> Array:
        return np.bincount(self._word_runs[mask], minlength=len(self._starts))

    def _count_matches(self, mask: Array) -> Array:
        return np.bincount(self._match_runs[mask], minlength=len(self._starts))

    def mark_same_entities(self) -> Array:
        """Return which runs add only a rank, a legal form or a stop word to a single match."""
        features, words, last = self._features, self._words, self._last_matches
        is_form = features.has_class_at(words, classes.LEGAL_SUFFIX | classes.ABBREVIATION)
        is_form &= ~features.has_class_at(words, classes.GENERATION_SUFFIX)
        # The letters of S.A. or N.V.
        is_form |= (features.terms.lengths[words] == 1) & (self._word_counts[self._word_runs] > 1)
        is_company = (self._count_words(~is_form) == 0) & (
            self._matches.starts[last] == self._starts
        )
        is_company &= (self._types[last] != EntityType.PERSON) & (
            self._types[last] != EntityType.LOCATION
        )
        # A missing full stop leaves the next sentence's first word in the run.
        is_opener = features.has_class_at(words, classes.STOP_WORD | classes.OPENER)
        is_run_on = (self._word_counts == 1) & (
            self._count_words(is_opener & (features.terms.lengths[words] > 1)) == 1
        )
        is_run_on &= self._matches.starts[last] == self._starts
        is_ranked = self._count_words(~features.has_class_at(words, classes.RANK)) == 0
        is_ranked &= (self._types[last] == EntityType.PERSON) & (
            self._matches.ends[last] == self._ends
        )
        return (
            (self._match_counts == 1)
            & (self._word_counts > 0)
            & (is_company | is_ranked | is_run_on)
        )

    def mark_sequences(self) -> Array:
        """Return which runs are several names in a row, or a name with modifiers."""
        features, matches, last = self._features, self._matches, self._last_matches
        is_inner = matches.ends < self._ends[self._match_runs]
        following = np.where(is_inner, matches.ends, matches.starts)
        is_phrase = matches.ends - matches.starts > 1
        phrase_counts, has_several = self._count_matches(is_phrase), self._match_counts > 1
        # "Supreme Court of Estonia"
        takes_of = self._count_matches(is_inner & features.has_class_at(following, classes.OF)) > 0
        has_noun = features.has_class_at(self._ends - 1, classes.GENERIC_NOUN)
        has_noun |= self._count_words(features.has_class_at(self._words, classes.GENERIC_NOUN)) > 0
        hyphen_counts = self._count_matches(is_inner & features.is_hyphen[following])
        is_compound = has_several & (hyphen_counts == self._match_counts - 1)
        is_compound &= self._word_counts == 0
        # A symbol such as TNF or Nrf2 modifies its neighbor, unless a number extends it: IL-17.
        is_symbol = self._mark_symbols()
        is_symbol |= (self._types == EntityType.OTHER) & has_several[self._match_runs]
        has_symbol = (self._count_matches(is_symbol) > 0) & (has_several | (self._word_counts > 0))
        given_counts = self._count_words(features.has_class_at(self._words, classes.GIVEN_NAME))
        ends_with_person = (self._types[last] == EntityType.PERSON) & is_phrase[last]
        ends_with_person &= (matches.ends[last] == self._ends) & (given_counts == 0)
        is_modified = is_compound | has_symbol | ends_with_person
        is_modified |= has_several & (phrase_counts > 0)
        return ~takes_of & ((phrase_counts > 1) | (is_modified & ~has_noun))

    def _mark_symbols(self) -> Array:
        """Return which matches end in a word with a digit, or with a capital after its start."""
        terms, last = self._features.terms, self._matches.ends - 1
        lengths = terms.lengths[last] - 1
        characters = terms.text.character_classes[
            concatenate_ranges(terms.starts[last] + 1, lengths)
        ]
        is_marked = (characters == DIGIT) | (characters == UPPER)
        is_symbol = np.bincount(get_parent_indices(lengths), is_marked, minlength=len(last)) > 0
        is_symbol &= self._types != EntityType.PERSON  # McCoy
        return is_symbol | self._features.is_digit[last]

    def find_other_names(self, is_selected: Array) -> tuple[Array, Array]:
        """Return the spans of the words between the matches of the selected runs."""
        is_kept = is_selected[self._word_runs]
        words, runs = self._words[is_kept], self._word_runs[is_kept]
        is_first = mark_group_starts(runs, np.searchsorted(self._matches.starts, words))
        starts, ends = words[is_first], words[np.roll(is_first, -1)] + 1
        is_name = self._features.terms.lengths[ends - 1] > 1
        return starts[is_name], ends[is_name]
