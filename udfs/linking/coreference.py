"""Clusters the names on each page: repetitions, surnames, first names, initials and prefixes.

A cluster is numbered by the mention that names it, and -1 is no cluster.
"""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import (
    Array,
    concatenate_ranges,
    get_parent_indices,
    mark_group_starts,
)
from factmill.udfs.linking import mentions as flags
from factmill.udfs.linking.entity_typing import ClusterTraits, TypeEvidence
from factmill.udfs.linking.mentions import CandidateTable, Mentions
from factmill.udfs.linking.name_parsing import NameTable
from factmill.udfs.text import word_classes as classes
from factmill.udfs.text.terms import extend_phrase_hashes
from factmill.udfs.text.word_classes import WordClassifier

# A word that more names than this share, as in a list, refers to none of them.
MAX_ANTECEDENTS = 8

_UNKNOWN, _PERSON, _GROUP = EntityType.UNKNOWN, EntityType.PERSON, EntityType.GROUP
_LOCATION, _ORGANIZATION = EntityType.LOCATION, EntityType.ORGANIZATION
_ADJECTIVE_PATTERN = r"(?:an|ish|ese|ch|i)$"


def find_first_occurrences(keys: Array) -> Array:
    """Return the index of the first element that equals each of `keys`."""
    codes = pd.factorize(keys)[0]
    return np.flatnonzero(mark_group_starts(np.maximum.accumulate(codes)))[codes]


class NameResolver:
    """Resolves the names of one batch. `mentions` are in text order, and exclude anaphors."""

    def __init__(
        self,
        text: str,
        mentions: Mentions,
        table: CandidateTable,
        entity_types: Array,
        classifier: WordClassifier,
    ) -> None:
        self.mentions, self._table = mentions, table
        encoded = mentions.texts.dictionary_encode()
        self.names, self.name = (
            NameTable(encoded.dictionary, classifier),
            encoded.indices.to_numpy(),
        )
        self.is_known = mentions.candidate_counts > 0
        self._entities = np.append(table.entities, -1)[
            np.where(self.is_known, mentions.candidate_starts, -1)
        ]
        self._kb_types = np.zeros(len(mentions), dtype=np.int8)
        self._kb_types[self.is_known] = entity_types[self._entities[self.is_known]]
        self._is_single = self.names.word_counts[self.name] == 1
        self._is_noun = self._is_single & self.names.has_class(
            self.names.first_words[self.name], classes.GENERIC_NOUN
        )
        # "Dr. Ashford" is not the town.
        is_namesake = (
            mentions.has_flag(flags.AFTER_HONORIFIC) & self._is_single & (self._kb_types > _PERSON)
        )
        is_namesake &= mentions.has_flag(flags.IS_KB_NAME) & ~mentions.has_flag(flags.IS_LINK)
        self.is_known &= ~is_namesake
        self._kb_types[is_namesake] = _UNKNOWN
        self.evidence = TypeEvidence(text, mentions, self.names, self.name, self._kb_types)
        self._spellings = find_first_occurrences(self.hash_on_page(self.names.keys[self.name]))

    def hash_on_page(self, hashes: Array, indices: Array | slice = slice(None)) -> Array:
        """Return a key for each of `hashes` on the page of the mention at `indices`."""
        return extend_phrase_hashes(
            self.mentions.pages[indices].astype(np.uint64), hashes.astype(np.uint64)
        )

    def resolve_names(self) -> Array:
        """Return the cluster of each mention."""
        clusters = self._group_repetitions()
        traits = self.evidence.infer_traits(clusters)
        short, long = self._find_short_forms(clusters, traits)
        is_word = self._is_single[short]
        clusters = self._merge_variants(clusters, short[~is_word], long[~is_word])
        short, long = short[is_word], long[is_word]
        is_resolved = ~self.is_known[short] | self._mark_overridden_matches(
            short, long, clusters, traits
        )
        clusters[short[is_resolved]] = clusters[long[is_resolved]]
        return self._drop_common_words(clusters, short[is_resolved])

    def _group_repetitions(self) -> Array:
        mentions, keys = self.mentions, self.names.keys[self.name]
        qualifiers = mentions.qualifiers.dictionary_encode().indices.to_numpy().astype(np.uint64)
        is_unambiguous = self.is_known & (mentions.candidate_counts == 1)
        identities = np.where(
            is_unambiguous,
            self._entities.astype(np.uint64),
            extend_phrase_hashes(keys, 2 * qualifiers + self.is_known),
        )
        clusters = find_first_occurrences(self.hash_on_page(identities))
        # A title is its page's first mention. On "Mercury (planet)", Mercury is not the element.
        titles = self._spellings
        is_qualified = pc.not_equal(mentions.qualifiers, "").to_numpy(zero_copy_only=False)
        is_title = mentions.has_flag(flags.IS_TITLE)[titles] & ~mentions.has_flag(flags.IS_LINK)
        is_title &= is_qualified[titles] | self.is_known[titles] | ~self.is_known
        return np.where(is_title, clusters[titles], clusters)

    def _find_pairs(self) -> tuple[Array, Array]:
        """Return the pairs of a mention and a longer name on its page that share a word."""
        mentions, names, name = self.mentions, self.names, self.name
        first_hashes, last_hashes = (
            names.word_hashes[words] for words in (names.first_words, names.last_words)
        )
        is_long = (~self._is_single | (names.suffixes[name] > 0)) & ~names.is_syllabic[name]
        long = np.flatnonzero(is_long & (self._spellings == np.arange(len(mentions))))
        nicknamed = long[names.nicknames[name[long]] > 0]
        hashes = first_hashes[name[long]], last_hashes[name[long]], names.nicknames[name[nicknamed]]
        long = np.concatenate([long, long, nicknamed])
        codes, words = pd.factorize(self.hash_on_page(np.concatenate(hashes), long))
        long, counts = (
            long[np.argsort(codes, kind="stable")],
            np.bincount(codes, minlength=len(words) + 1),
        )
        first = np.cumsum(counts) - counts
        counts[counts > MAX_ANTECEDENTS] = 0

        can_be_short = ~mentions.has_flag(flags.IS_LINK) & ~(
            mentions.has_flag(flags.IS_TITLE) & self._is_single
        )
        short, phrases = (
            np.flatnonzero(can_be_short),
            np.flatnonzero(can_be_short & ~self._is_single),
        )
        short_hashes = np.append(last_hashes[name[short]], first_hashes[name[phrases]])
        short = np.append(short, phrases)
        found = pd.Index(words).get_indexer(pd.Index(self.hash_on_page(short_hashes, short)))
        short, long = (
            np.repeat(short, counts[found]),
            long[concatenate_ranges(first[found], counts[found])],
        )
        is_shorter = names.character_counts[name[short]] < names.character_counts[name[long]]
        is_shorter &= names.word_counts[name[short]] <= names.word_counts[name[long]]
        return short[is_shorter], long[is_shorter]

    def _find_short_forms(self, clusters: Array, traits: ClusterTraits) -> tuple[Array, Array]:
        """Return the mentions that shorten a name on their page, and a mention of that name."""
        short, long = self._find_pairs()
        mentions, names = self.mentions, self.names
        short_name, long_name, antecedents = self.name[short], self.name[long], clusters[long]
        types, ner_types = traits.types[antecedents], mentions.ner_types[short]
        has_article = mentions.has_flag(flags.AFTER_ARTICLE)[short]
        is_place = mentions.has_flag(flags.AFTER_LOCATIVE)[short] & np.isin(
            ner_types, [_LOCATION, _UNKNOWN]
        )
        lacks_suffix = (names.word_keys[short_name] == names.word_keys[long_name]) & (
            names.suffixes[short_name] == 0
        )
        # "the University"
        is_noun = self._is_noun[short] & has_article
        is_same_noun = (names.noun_types[short_name] == types) & (long < short)
        can_be_person = mark_possible_people(traits, names, self.name)[antecedents]
        can_be_person &= names.is_personal[long_name] & names.is_personal[short_name]
        is_personal = (
            can_be_person
            & ~(has_article & (types == _PERSON))
            & self._mark_personal_forms(short, long, types)
        )
        is_prefix = self._mark_prefix_forms(short, long, types) & ~(is_place & (types != _LOCATION))
        is_valid = np.where(
            is_noun, is_same_noun, lacks_suffix | (is_personal & ~is_place) | is_prefix
        )
        genders, title_genders = traits.genders[antecedents], self.evidence.title_genders[short]
        is_conflict = (genders > 0) & (title_genders > 0) & (genders != title_genders)
        # A surname alone means the page's title, or else the member of a family introduced first.
        is_title = mentions.has_flag(flags.IS_TITLE)[antecedents]
        order = np.lexsort((antecedents, types != _PERSON, ~is_title, short))
        order = order[(is_valid & ~is_conflict)[order]]
        order = order[mark_group_starts(short[order])]
        return short[order], long[order]

    def _mark_personal_forms(self, short: Array, long: Array, types: Array) -> Array:
        """Return which pairs are like "Yardley", "W. Yardley" or "Wilma", and "Wilma Yardley"."""
        names, is_single = self.names, self._is_single[short]
        is_variant = names.mark_personal_variants(self.name[short], self.name[long])
        is_other_kind = is_single & np.isin(self.mentions.ner_types[short], [_LOCATION, _GROUP])
        is_variant &= (types <= _PERSON) | ~is_other_kind
        is_surname = (
            names.word_hashes[names.last_words[self.name[short]]]
            == names.word_hashes[names.last_words[self.name[long]]]
        )
        return is_variant | (
            is_single & (types == _PERSON) & ~is_surname & (names.suffixes[self.name[short]] == 0)
        )

    def _mark_prefix_forms(self, short: Array, long: Array, types: Array) -> Array:
        """Return which pairs are like "Hubei" and "Hubei Province", or "Acme" and "Acme Tools"."""
        mentions, names = self.mentions, self.names
        short_name, long_name = self.name[short], self.name[long]
        extra_counts = names.word_counts[long_name] - names.word_counts[short_name]
        last_words, ner_types = names.last_words[long_name], mentions.ner_types[short]
        is_place = (
            (types == _LOCATION)
            & (extra_counts == 1)
            & names.has_class(last_words, classes.PLACE_SUFFIX)
        )
        is_place |= (
            names.place_word_counts[long_name] == names.word_counts[short_name]
        ) & ~self.is_known[short]
        is_adjective = pc.match_substring_regex(
            names.texts.take(short_name), _ADJECTIVE_PATTERN
        ).to_numpy(zero_copy_only=False)
        is_adjective &= self._is_single[short] & ~mentions.has_flag(flags.IS_SUBJECT)[short]
        is_organization = (
            np.isin(types, [_ORGANIZATION, _UNKNOWN])
            & ~is_adjective
            & ~np.isin(ner_types, [_LOCATION, _GROUP])
        )
        is_organization &= ~names.has_class(
            names.last_words[short_name], classes.LOCATION_PREFIX | classes.GENERIC_MODIFIER
        )
        # "Rowan Glass Workers Union" is not the KB's Rowan Glass, but "Rowan Glass Company" is.
        is_company = (
            (extra_counts == 1)
            & names.has_class(last_words, classes.COMPANY_NOUN)
            & ~self._is_single[short]
        )
        is_organization &= ~self.is_known[short] | is_company
        # A page that names both "Acme Tools" and "Acme Tools Europe" in full is about two entities.
        is_organization &= (
            self._is_single[short]
            | names.has_class(last_words, classes.GENERIC_NOUN) & (extra_counts == 1)
            | (names.suffixes[long_name] > 0)
        )
        is_plain = (names.suffixes[short_name] == 0) & ~mentions.has_flag(flags.AFTER_HONORIFIC)[
            short
        ]
        return names.mark_prefixes(short_name, long_name) & is_plain & (is_place | is_organization)

    def _merge_variants(self, clusters: Array, short: Array, long: Array) -> Array:
        """Merge each new name of several words with its variant, which the KB may know."""
        short_clusters, long_clusters = clusters[short], clusters[long]
        targets = np.arange(len(clusters))
        is_new = ~self.is_known[short_clusters]
        targets[short_clusters[is_new]] = long_clusters[is_new]
        # "Ivo Marsh Jr." is not the KB's Ivo Marsh, unless that is the title of his page.
        is_relative = (
            self.names.has_generation_suffix[self.name[long]]
            & ~self.mentions.has_flag(flags.IS_TITLE)[short]
        )
        is_adopted = ~is_new & ~self.is_known[long_clusters] & ~is_relative
        targets[long_clusters[is_adopted]] = short_clusters[is_adopted]
        for _ in range(3):
            targets = targets[targets]
        return targets[clusters]

    def _mark_overridden_matches(
        self, short: Array, long: Array, clusters: Array, traits: ClusterTraits
    ) -> Array:
        """Return which single words that the KB knows refer to the longer name instead."""
        mentions, names, antecedents = self.mentions, self.names, clusters[long]
        counts = mentions.candidate_counts[short]
        pairs, candidates = (
            get_parent_indices(counts),
            concatenate_ranges(mentions.candidate_starts[short], counts),
        )
        is_same = self._table.entities[candidates] == self._entities[antecedents][pairs]
        is_candidate = np.bincount(pairs[is_same], minlength=len(short)) > 0

        is_surname = (
            names.word_hashes[names.last_words[self.name[short]]]
            == names.word_hashes[names.last_words[self.name[long]]]
        )
        is_person = self._kb_types[short] == _PERSON
        is_alias = ~mentions.has_flag(flags.IS_KB_NAME)[short]
        is_type_reliable = traits.is_type_certain[antecedents] | (
            mentions.ner_types[short] == _PERSON
        )
        is_type_reliable |= mentions.has_flag(flags.IS_SUBJECT)[short] & (
            traits.genders[antecedents] > 0
        )
        refers_back = mentions.has_flag(flags.AFTER_HONORIFIC)[short] | is_person
        refers_back |= is_surname & (is_alias | (is_type_reliable & (long < short)))
        refers_back &= ~mentions.has_flag(flags.AFTER_LOCATIVE | flags.AFTER_ARTICLE)[short]
        return is_candidate | (refers_back & (traits.types[antecedents] == _PERSON))

    def _drop_common_words(self, clusters: Array, short_forms: Array) -> Array:
        """Drop the new clusters that no mention shows to be a name."""
        mentions, names = self.mentions, self.names
        is_noun = self._is_noun & (mentions.ner_types != _PERSON)
        is_name = self.is_known | mentions.has_flag(flags.IS_TITLE | flags.IS_LINK)
        is_name |= (
            ~is_noun & ~mentions.has_flag(flags.IS_DOUBTFUL) & (names.word_counts[self.name] > 0)
        )
        is_name[short_forms] = True
        return np.where(
            np.bincount(clusters[is_name], minlength=len(clusters))[clusters] > 0, clusters, -1
        )


def mark_possible_people(traits: ClusterTraits, names: NameTable, name: Array) -> Array:
    """Return which clusters are people, or have a personal name and no certain type."""
    is_personal = names.is_personal[name] & (names.noun_types[name] == 0)
    return (traits.types == _PERSON) | (is_personal & ~traits.is_type_certain)
