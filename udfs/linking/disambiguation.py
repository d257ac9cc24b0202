"""Ranks the candidate entities of each KB match, and keeps a bounded number of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import (
    Array,
    concatenate_ranges,
    get_parent_indices,
    mark_group_starts,
)
from factmill.udfs.linking.catalog import EntityCatalog
from factmill.udfs.linking.lexicon import Matches
from factmill.udfs.text import word_classes
from factmill.udfs.text.terms import extend_phrase_hashes
from factmill.udfs.text.word_classes import TermFeatures

MAX_CANDIDATES = 8
# Odds ratios: for a spelling that is the entity's name and not an alias, for an entity of the
# type that NER predicts, and for one whose types or qualifier have a word on the page.
NAME_WEIGHT = TYPE_WEIGHT = DESCRIPTION_WEIGHT = 4.0


@dataclass
class RankedCandidates:
    """Candidates sorted by match, most probable first. Every match has at least one."""

    matches: Array
    entities: Array
    probabilities: Array
    is_name: Array


def rank_candidates(
    matches: Matches,
    ner_types: Array,
    features: TermFeatures,
    catalog: EntityCatalog,
    title_keys: Array,
) -> RankedCandidates:
    """Rank by the page's other entities and words. `title_keys` are `page << 32 | entity`."""
    terms = features.terms
    pages = terms.text.get_segment_indices(terms.starts[matches.starts])
    match = get_parent_indices(matches.candidate_counts)
    indices = concatenate_ranges(matches.candidate_starts, matches.candidate_counts)
    entities, is_name = matches.entities[indices], matches.is_name[indices]
    is_ambiguous = matches.candidate_counts[match] > 1
    if not is_ambiguous.any():
        return RankedCandidates(match, entities, np.ones(len(match)), is_name)

    named_keys = pd.unique(np.append(title_keys, (pages[match] << 32 | entities)[~is_ambiguous]))
    excess_counts = catalog.lexicon.count_excess_senses(matches.phrases)
    if excess_counts.any():
        added = _find_named_excess_senses(pages << 32 | matches.phrases, named_keys, catalog)
        match, entities, is_name = map(np.append, (match, entities, is_name), added, strict=True)
    is_named = pd.Index(pages[match] << 32 | entities).isin(named_keys)
    # An entity that the page names unambiguously excludes the others, but an alias never excludes
    # a name: "Boston" stays the city on a page about its airport.
    groups = 2 * match + is_name
    is_kept = is_named | (np.bincount(groups, is_named)[groups] == 0)
    excess_counts[match[is_named]] = 0
    match, entities, is_name = match[is_kept], entities[is_kept], is_name[is_kept]

    weights = np.where(is_name, NAME_WEIGHT, 1.0)
    has_ner_type = (catalog.types[entities] == ner_types[match]) & (
        ner_types[match] != EntityType.UNKNOWN
    )
    weights[has_ner_type] *= TYPE_WEIGHT
    ambiguous = np.flatnonzero(matches.candidate_counts[match] > 1)
    is_described = _mark_described_entities(
        entities[ambiguous], pages[match[ambiguous]], features, catalog
    )
    weights[ambiguous[is_described]] *= DESCRIPTION_WEIGHT
    probabilities = weights / (np.bincount(match, weights) + excess_counts)[match]
    order = np.lexsort((-weights, match))
    order = order[_rank_within_groups(match[order]) < MAX_CANDIDATES]
    return RankedCandidates(match[order], entities[order], probabilities[order], is_name[order])


def _rank_within_groups(sorted_keys: Array) -> Array:
    is_first = mark_group_starts(sorted_keys)
    return np.arange(len(is_first)) - np.flatnonzero(is_first)[np.cumsum(is_first) - 1]


def _find_named_excess_senses(
    match_keys: Array, named_keys: Array, catalog: EntityCatalog
) -> tuple[Array, Array, Array]:
    """Return the candidates that the lexicon omitted, and that their page names elsewhere."""
    named, phrases, is_name = catalog.lexicon.find_excess_senses(named_keys & 0xFFFFFFFF)
    keys, entities = named_keys[named] >> 32 << 32 | phrases, named_keys[named] & 0xFFFFFFFF
    order = np.lexsort((~is_name, entities, keys))
    order = order[mark_group_starts(keys[order], entities[order])]
    first = np.searchsorted(keys[order], match_keys)
    counts = np.searchsorted(keys[order], match_keys, side="right") - first
    counts = np.minimum(counts, MAX_CANDIDATES)
    senses = order[concatenate_ranges(first, counts)]
    return get_parent_indices(counts), entities[senses], is_name[senses]


def _mark_described_entities(
    entities: Array, pages: Array, features: TermFeatures, catalog: EntityCatalog
) -> Array:
    """Return which `entities` have a descriptor among the words of their page."""
    terms = features.terms
    words = np.flatnonzero(features.has_class(word_classes.DESCRIPTOR))
    word_pages = terms.text.get_segment_indices(terms.starts[words]).astype(np.uint64)
    candidates, descriptors = catalog.get_descriptors(entities)
    keys = extend_phrase_hashes(pages[candidates].astype(np.uint64), descriptors)
    is_on_page = pd.Index(keys).isin(extend_phrase_hashes(word_pages, terms.hashes[words]))
    return np.bincount(candidates, is_on_page, minlength=len(entities)) > 0
