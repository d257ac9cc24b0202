"""Chooses disjoint mentions among links, KB matches, values, new names and anaphors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array, compute_offsets, concatenate_ranges
from factmill.udfs.linking import mentions as flags
from factmill.udfs.linking.catalog import EntityCatalog
from factmill.udfs.linking.cjk import WordBoundaries
from factmill.udfs.linking.disambiguation import rank_candidates
from factmill.udfs.linking.lexicon import Matches
from factmill.udfs.linking.mention_context import MentionContext
from factmill.udfs.linking.mentions import CandidateTable, Mentions, merge_mentions
from factmill.udfs.linking.name_detection import NameDetector
from factmill.udfs.linking.ner import TermLabels
from factmill.udfs.linking.nested_names import resolve_nested_names
from factmill.udfs.linking.spans import (
    convert_to_terms,
    mark_covered_positions,
    mark_overlapping_spans,
    select_longest_spans,
)
from factmill.udfs.linking.titles import (
    find_title_occurrences,
    make_link_mentions,
    make_title_mentions,
)
from factmill.udfs.linking.value_detection import ValueMentions, find_values
from factmill.udfs.text import word_classes
from factmill.udfs.text.word_classes import TermFeatures

# German and Luxembourgish capitalize every noun.
_NOUN_CAPITALIZING_LANGUAGES = "de", "lb"


class _Spans(NamedTuple):
    """Spans of terms, with their context flags and NER types."""

    starts: Array
    ends: Array
    flags: Array
    types: Array


@dataclass
class MentionDetector:
    catalog: EntityCatalog
    language: str
    keeps_new_names: bool
    """If false, no new name can be a mention, so none replaces a KB name inside it."""

    def detect_mentions(
        self,
        features: TermFeatures,
        labels: TermLabels,
        line_starts: Array,
        page_titles: pa.Array,
        links: tuple[Array, Array, pa.Array],
    ) -> tuple[Mentions, CandidateTable, ValueMentions]:
        """Return the names and anaphors, their candidates, and the values."""
        terms, context = features.terms, MentionContext(features, labels)
        titles, title_table = make_title_mentions(terms.text, page_titles, self.catalog)
        links_found, link_table, is_name = make_link_mentions(
            features, context, links, self.catalog, self.language
        )
        boundaries = WordBoundaries(terms.text)
        matches = self.catalog.lexicon.find_matches(
            terms, terms.mark_terms_at(line_starts), features.starts_sentence
        )
        is_aligned = boundaries.mark_aligned_spans(
            terms.starts[matches.starts], terms.ends[matches.ends - 1]
        )
        matches = self._shorten_place_names(matches.select_spans(is_aligned), features)
        matches, values = self._separate_values(
            matches, find_values(features, self.language, self.catalog), features
        )
        matches, spans = self._propose_spans(
            features, labels, context, boundaries, matches, values, titles
        )

        starts, ends = terms.starts[spans.starts], terms.ends[spans.ends - 1]
        is_free = ~mark_overlapping_spans(starts, ends, links_found.starts, links_found.ends)
        if not self.keeps_new_names:
            count = len(matches)
            is_free[count:] &= ~mark_overlapping_spans(
                starts[count:], ends[count:], starts[:count], ends[:count]
            )
        free = np.flatnonzero(is_free)
        chosen = free[select_longest_spans(spans.starts[free], spans.ends[free])]
        title_keys = np.repeat(titles.pages, titles.candidate_counts) << 32
        title_keys |= title_table.entities[
            concatenate_ranges(titles.candidate_starts, titles.candidate_counts)
        ]
        found, table = self._make_mentions(features, spans, chosen, matches, title_keys)
        is_free = ~mark_overlapping_spans(
            values.starts,
            values.ends,
            np.append(found.starts, links_found.starts),
            np.append(found.ends, links_found.ends),
        )
        named_links = links_found.select_rows(np.flatnonzero(is_name))
        merged = merge_mentions((found, table), (titles, title_table), (named_links, link_table))
        return *merged, values.select_spans(is_free)

    def _propose_spans(
        self,
        features: TermFeatures,
        labels: TermLabels,
        context: MentionContext,
        boundaries: WordBoundaries,
        matches: Matches,
        values: ValueMentions,
        titles: Mentions,
    ) -> tuple[Matches, _Spans]:
        """Return the matches that are no part of a longer name, and all spans, those first."""
        terms, has_id = features.terms, values.ids != ""
        is_value = mark_covered_positions(
            *convert_to_terms(terms, values.starts[has_id], values.ends[has_id]), len(terms)
        )
        capitalizes_nouns = self.language.partition("-")[0] in _NOUN_CAPITALIZING_LANGUAGES
        detector = NameDetector(
            features, labels, matches, is_value, capitalizes_nouns and labels.is_available
        )
        runs = detector.find_runs()
        can_override = labels.mark_same_name(runs[0], runs[1] - 1) | (not capitalizes_nouns)
        can_override &= self.keeps_new_names
        name_starts, name_ends, matches = resolve_nested_names(
            features, detector.is_word, runs, can_override, matches, self._get_match_types(matches)
        )

        def make_spans(
            starts: Array, ends: Array, mask: Array | int = 0, types: Array | int | None = None
        ) -> _Spans:
            types = labels.get_types(starts, ends) if types is None else types
            return _Spans(starts, ends, *np.broadcast_arrays(mask, types, starts)[:2])

        # Of equal spans, the earliest in this list is chosen.
        sources = [
            make_spans(matches.starts, matches.ends),
            make_spans(*context.find_anaphors()),
            make_spans(*detector.find_quoted_titles(), types=EntityType.MISCELLANEOUS),
            make_spans(
                *convert_to_terms(terms, *boundaries.names.T[:2]), types=boundaries.names[:, 2]
            ),
            make_spans(name_starts, name_ends, flags.IS_DOUBTFUL),
            make_spans(*find_title_occurrences(terms, titles)),
        ]
        starts, ends, mask, types = (
            np.concatenate(column) for column in zip(*sources, strict=True)
        )
        mask = mask & ~flags.IS_DOUBTFUL | context.compute_flags(
            starts, ends, mask & flags.IS_DOUBTFUL > 0
        )
        return matches, _Spans(starts, ends, mask, types)

    def _make_mentions(
        self,
        features: TermFeatures,
        spans: _Spans,
        chosen: Array,
        matches: Matches,
        title_keys: Array,
    ) -> tuple[Mentions, CandidateTable]:
        """Return the `chosen` spans as mentions. The first spans are `matches`."""
        terms, is_match = features.terms, chosen < len(matches)
        first, last, mask, types = (column[chosen] for column in spans)
        ranked = rank_candidates(
            matches.select_spans(chosen[is_match]),
            types[is_match],
            features,
            self.catalog,
            title_keys,
        )
        counts = np.bincount(np.flatnonzero(is_match)[ranked.matches], minlength=len(chosen))
        candidate_starts = compute_offsets(counts)[:-1]
        mask[is_match] |= flags.IS_KB_NAME * ranked.is_name[candidate_starts[is_match]]
        starts, ends = terms.starts[first], terms.ends[last - 1]
        mentions = Mentions(
            pages=terms.text.get_segment_indices(starts),
            starts=starts,
            ends=ends,
            sentences=features.sentence_indices[first],
            flags=mask,
            ner_types=types,
            texts=terms.text.get_substrings(starts, ends).cast(pa.string()),
            qualifiers=pa.repeat("", len(chosen)),
            candidate_starts=candidate_starts,
            candidate_counts=counts,
        )
        return mentions, CandidateTable(ranked.entities, ranked.probabilities)

    def _get_match_types(self, matches: Matches) -> Array:
        return self.catalog.types[matches.entities[matches.candidate_starts]]

    def _shorten_place_names(self, matches: Matches, features: TermFeatures) -> Matches:
        """Trim "Danbury, Connecticut" to its first part, and drop the match in "U.S. state of"."""
        last, types = matches.ends - 1, self._get_match_types(matches)
        commas = np.append(np.flatnonzero(features.is_symbol(",")), len(features.terms))
        comma = commas[np.searchsorted(commas, matches.starts + 1)]
        is_qualified = (comma < last) & features.is_capitalized[last]
        is_qualified &= ~features.has_class_at(comma - 1, word_classes.LEGAL_SUFFIX)
        # An untyped name is a place's if it is short and the KB also knows the part after it.
        untyped = np.flatnonzero(
            is_qualified & (types == EntityType.UNKNOWN) & (comma - matches.starts <= 2)
        )
        regions = pd.Index((comma[untyped] + 1) << 32 | matches.ends[untyped])
        is_qualified &= (types == EntityType.LOCATION) & (features.terms.lengths[last] > 1)
        follows_comma = features.is_symbol_at(matches.starts - 1, ",")
        is_qualified[untyped] = regions.isin((matches.starts << 32 | matches.ends)[follows_comma])
        is_class = (
            features.has_class_at(last, word_classes.SUBDIVISION_NOUN) & features.is_lower[last]
        )
        is_class &= features.is_capitalized[matches.starts]
        is_class &= features.shift_backward(features.has_class(word_classes.OF))[last]
        # Of equal spans the first is chosen, and the qualified name is the more specific.
        order = np.argsort(~is_qualified, kind="stable")
        shortened = replace(matches, ends=np.where(is_qualified, comma, matches.ends))
        return shortened.select_spans(order[~is_class[order]])

    def _separate_values(
        self, matches: Matches, values: ValueMentions, features: TermFeatures
    ) -> tuple[Matches, ValueMentions]:
        """Return the longest matches that split no value, and the values outside them."""
        terms = features.terms
        value_starts, value_ends = convert_to_terms(terms, values.starts, values.ends)
        is_inner = mark_covered_positions(value_starts + 1, value_ends, len(terms) + 1)
        splits_value = is_inner[matches.starts] | is_inner[matches.ends]
        # A span that is both a value and a KB spelling is the value, unless the spelling is the
        # name of something else, as the novel 1984 is, and no preposition makes it a year.
        value_index = np.full(len(terms) + 1, -1)
        value_index[value_starts[values.ids != ""]] = np.flatnonzero(values.ids != "")
        value = value_index[matches.starts]
        is_equal = np.append(value_ends, -1)[value] == matches.ends
        is_title = matches.is_name[matches.candidate_starts]
        # A date with no year, such as 4-MAR, is less likely than any entity with that spelling.
        is_title[is_equal] |= np.array(
            [value_id.startswith("--") for value_id in values.ids[value[is_equal]]], dtype=bool
        )
        is_title &= np.append(values.entities, 0)[value] < 0
        is_title &= ~features.shift_forward(features.has_class(word_classes.STOP_WORD))[
            matches.starts
        ]
        matches = matches.select_spans(~splits_value & (~is_equal | is_title)).select_longest_spans(
            terms
        )
        return matches, values.select_spans(
            ~mark_overlapping_spans(value_starts, value_ends, matches.starts, matches.ends)
        )
