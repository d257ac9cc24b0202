"""The attributes of the KB's entities that linking uses, as arrays."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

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
from factmill.core.values import VALUE_PREFIX, is_value, parse_value
from factmill.udfs.linking.entity_types import classify_description
from factmill.udfs.linking.lexicon import QUALIFIER_PATTERN, Lexicon
from factmill.udfs.text.characters import DIGIT, Text
from factmill.udfs.text.terms import Terms, hash_words

# Letter case is significant in a KB with this fraction of lower-case names, such as Wikidata.
MIN_LOWER_CASE_FRACTION = 0.02

_WORD = re.compile(r"[^\W_]+")
# Matches all spellings of values, and few other names.
_VALUE_LIKE = r"^(?:\pL{1,12}\.?[ -]?|[^\pL\d]{1,2})?\d.{0,40}$"


class ResolvedTitles(NamedTuple):
    """Titles such as "Mercury (planet)" in two parts, and the KB entities that each may name."""

    names: pa.Array
    qualifiers: pa.Array
    entity_counts: Array
    entities: Array


class EntityCatalog:
    """Entities are identified by their row in `entities`."""

    def __init__(
        self, entities: pa.Table, language: str, stop_words: Array, common_words: Collection[str]
    ) -> None:
        self.ids, names = entities["id"].combine_chunks(), entities["name"].combine_chunks()
        self._common_words = frozenset(common_words)
        types = entities["types"].combine_chunks()
        self.types = _classify_entities(types)
        is_cased = (pc.mean(pc.utf8_is_lower(names)).as_py() or 0) >= MIN_LOWER_CASE_FRACTION
        # A name that is also its own id was typed into a table, in arbitrary letter case.
        has_id = pc.not_equal(self.ids, names).to_numpy(zero_copy_only=False)
        is_proper = (self.types >= EntityType.PERSON) & (self.types <= EntityType.LOCATION)
        is_proper |= pc.binary_length(_get_qualifiers(names)).to_numpy() > 0  # "Heat (film)"
        is_case_sensitive = is_proper | (has_id & is_cased)
        self.lexicon = Lexicon(entities, stop_words, hash_words(common_words), is_case_sensitive)
        self._index_descriptions(names, types, stop_words)
        self._index_values(names, language)
        # `ingest_kb` keeps the spellings of a value that it has normalized as its aliases.
        values = entities.take(self._value_rows[:-1]).filter(pc.field("id") == pc.field("name"))
        self._value_spellings = pc.list_flatten(values["aliases"]).combine_chunks()
        self._spelled_value_ids = (
            values["id"].take(pc.list_parent_indices(values["aliases"])).combine_chunks()
        )

    def _index_descriptions(self, names: pa.Array, types: pa.ListArray, stop_words: Array) -> None:
        """Index the words of each entity's types and of its name's qualifier."""
        joined = pc.binary_join_element_wise(
            pc.binary_join(types, " "), _get_qualifiers(names), " "
        )
        encoded = joined.dictionary_encode()
        self._descriptions, self._description_indices = (
            encoded.dictionary,
            encoded.indices.to_numpy(),
        )
        terms = Terms(Text(self._descriptions.to_pylist()))
        is_word = (terms.character_classes > DIGIT) & ~pd.Index(terms.hashes).isin(stop_words)
        self.descriptors = terms.hashes[is_word]
        descriptions = terms.text.get_segment_indices(terms.starts[is_word])
        counts = np.bincount(descriptions, minlength=len(self._descriptions))
        self._descriptor_bounds = compute_offsets(counts)

    def _index_values(self, names: pa.Array, language: str) -> None:
        """Index the entities that are values, and the ids that a value could collide with."""
        rows = pc.indices_nonzero(pc.match_substring_regex(names, _VALUE_LIKE)).to_numpy()
        values: dict[str, int] = {}
        columns = (column.take(rows).to_pylist() for column in (self.ids, names))
        for row, entity_id, name in zip(rows.tolist(), *columns, strict=True):
            # The novel 1984 and the film 300 have separate ids, and are not values.
            is_literal = entity_id.removeprefix(VALUE_PREFIX) == name
            is_literal |= self.types[row] >= EntityType.DATE
            # A canonical id has a decimal point in every language.
            value = parse_value(name, "en" if is_value(entity_id, name) else language)
            if not value or not (is_literal or (value.is_date and not name.isdecimal())):
                continue
            if entity_id == value.id or value.key not in values:
                values[value.key] = row
        self._value_keys = pd.Index(list(values), dtype=object)
        self._value_rows = np.array([*values.values(), -1], dtype=np.int64)
        numeric_ids = self.ids.filter(pc.match_substring_regex(self.ids, r"^-*\d"))
        self._numeric_ids = pd.Index(numeric_ids.to_pylist(), dtype=object).unique()

    def find_values(self, keys: list[str]) -> Array:
        """Return the entity that each `Value.key` is, or -1."""
        return self._value_rows[self._value_keys.get_indexer(pd.Index(keys, dtype=object))]

    def normalize_value_ids(self, ids: pa.Array) -> pa.Array:
        """Replace each of `ids` that is the KB's spelling of a value by that value's id."""
        indices = pc.index_in(ids, self._value_spellings)
        return pc.coalesce(self._spelled_value_ids.take(indices), ids)

    def mark_entity_ids(self, value_ids: list[str]) -> Array:
        """Return which of `value_ids` are also the id of an entity."""
        return self._numeric_ids.get_indexer(pd.Index(value_ids, dtype=object)) >= 0

    def get_descriptors(self, entities: Array) -> tuple[Array, Array]:
        """Return pairs of an index into `entities` and the hash of a word that describes it."""
        descriptions = self._description_indices[entities]
        first = self._descriptor_bounds[descriptions]
        counts = self._descriptor_bounds[descriptions + 1] - first
        return get_parent_indices(counts), self.descriptors[concatenate_ranges(first, counts)]

    def resolve_titles(self, titles: pa.Array) -> ResolvedTitles:
        """Return what each title or link target names. A name takes precedence over an alias."""
        titles = pc.utf8_trim_whitespace(pc.replace_substring(titles, "_", " "))
        names, qualifiers = (
            pc.replace_substring_regex(titles, QUALIFIER_PATTERN, ""),
            _get_qualifiers(titles),
        )
        indices, entities, is_name = self.lexicon.find_entities(titles.to_pylist())
        is_unresolved = pc.binary_length(qualifiers).to_numpy() > 0
        is_unresolved[indices] = False
        unresolved = np.flatnonzero(is_unresolved)
        bare_names, bare_qualifiers = (
            names.take(unresolved).to_pylist(),
            qualifiers.take(unresolved).to_pylist(),
        )
        senses: dict[int, dict[int, bool]] = defaultdict(dict)
        columns = (column.tolist() for column in self.lexicon.find_entities(bare_names))
        for index, entity, is_own_name in zip(*columns, strict=True):
            senses[index][entity] = is_own_name
        rows = [
            (unresolved[index], *sense)
            for index, candidates in senses.items()
            for sense in self._filter_senses_by_qualifier(
                candidates, bare_names[index], bare_qualifiers[index]
            ).items()
        ]
        added = np.array(rows, dtype=np.int64).reshape(-1, 3).T
        indices, entities, is_name = map(
            np.append, (indices, entities, is_name), added, strict=True
        )
        kept = np.flatnonzero((is_name > 0) | (np.bincount(indices, is_name)[indices] == 0))
        kept = kept[np.argsort(indices[kept], kind="stable")]
        return ResolvedTitles(
            names, qualifiers, np.bincount(indices[kept], minlength=len(titles)), entities[kept]
        )

    def _filter_senses_by_qualifier(
        self, senses: dict[int, bool], name: str, qualifier: str
    ) -> dict[int, bool]:
        """Return the `senses` that `qualifier` can describe, as in "Mercury (planet)"."""
        words, expected_type = (
            set(_WORD.findall(qualifier.lower())),
            classify_description(qualifier),
        )
        described, same_type, possible = {}, {}, {}
        for entity, is_name in senses.items():
            description = self._descriptions[self._description_indices[entity]].as_py()
            entity_type = self.types[entity]
            if not words.isdisjoint(_WORD.findall(description.lower())):
                described[entity] = is_name
            elif expected_type and entity_type == expected_type:
                same_type[entity] = is_name
            elif description.endswith(" ") and not (expected_type and entity_type):
                possible[entity] = is_name
        # A common word has too many meanings to assume that the KB's is the qualified one.
        return described or same_type or ({} if name.lower() in self._common_words else possible)


def _get_qualifiers(names: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(names, QUALIFIER_PATTERN), 0).fill_null("")


def _classify_entities(types: pa.ListArray) -> Array:
    """Return the first `EntityType` that one of each entity's KB types denotes."""
    encoded = types.flatten().dictionary_encode()
    distinct = [
        classify_description(name) or EntityType.OTHER for name in encoded.dictionary.to_pylist()
    ]
    coarse_types = np.array(distinct, dtype=np.int8)[encoded.indices.to_numpy()]
    entity_types = np.full(len(types), len(EntityType), dtype=np.int8)
    np.minimum.at(entity_types, pc.list_parent_indices(types).to_numpy(), coarse_types)
    # Where no type is recognized as a person's, an unrecognized one such as "cellist" may be.
    if EntityType.PERSON not in distinct:
        entity_types[entity_types == EntityType.OTHER] = EntityType.UNKNOWN
    return entity_types % len(EntityType)
