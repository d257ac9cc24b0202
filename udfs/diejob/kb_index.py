"""DIEJOB's index of the KB. A key is a normalized, singular name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from factmill.core.name_normalization import normalize_singular_name
from factmill.core.ragged_arrays import Array
from factmill.core.relation_masks import unpack_masks
from factmill.udfs.diejob.title_resolution import TitleResolver
from factmill.udfs.linking.lexicon import Lexicon


@dataclass
class HeadEntity:
    """The entity that a page title resolves to."""

    id: str
    in_kb: bool
    relation_masks: dict[str, int]
    """Maps the key of each tail to a bitmask of the KB's relations from this head to that tail."""


@dataclass
class KeyLookup:
    """The KB's data for a sequence of keys. The arrays have shape [keys, relations]."""

    entity_ids: list[str | None]
    tail_counts: Array
    concepts: Sequence[Sequence[str]]
    is_instance: Array


@dataclass
class KbIndex:
    """The KB, broadcast as Arrow tables. Each worker builds its indexes on first use."""

    entities: pa.Table
    triples: pa.Table
    concepts: pa.Table
    concepts_by_relation: dict[str, list[str]]
    """The order of the relations defines the bit positions in a relation mask."""

    @cached_property
    def _keys_by_entity(self) -> dict[str, list[str]]:
        """The distinct keys of each entity: that of its name, then those of its aliases."""
        keys_by_entity = {}
        for row in self.entities.to_pylist():
            keys = filter(None, map(normalize_singular_name, [row["name"], *row["aliases"]]))
            keys_by_entity[row["id"]] = list(dict.fromkeys(keys))
        return keys_by_entity

    @cached_property
    def _relation_masks_by_head(self) -> dict[str, dict[str, int]]:
        """The relation mask of each head id and tail key."""
        bits = {relation: 1 << index for index, relation in enumerate(self.concepts_by_relation)}
        masks_by_head: dict[str, dict[str, int]] = defaultdict(dict)
        for head, relation, tail in zip(*self.triples.to_pydict().values(), strict=True):
            relation_masks = masks_by_head[head]
            # A tail key that is also a key of the head would label every mention of the title.
            for key in set(self._keys_by_entity[tail]).difference(self._keys_by_entity[head]):
                relation_masks[key] = relation_masks.get(key, 0) | bits[relation]
        return dict(masks_by_head)

    @cached_property
    def _entities_by_key(self) -> dict[str, list[str]]:
        """The entities of each key, with heads first, then name matches before alias matches."""
        ranked_entities = sorted(
            (entity not in self._relation_masks_by_head, key_index > 0, entity, key)
            for entity, keys in self._keys_by_entity.items()
            for key_index, key in enumerate(keys)
        )
        entities_by_key = defaultdict(list)
        for *_, entity, key in ranked_entities:
            entities_by_key[key].append(entity)
        return entities_by_key

    @cached_property
    def _title_resolver(self) -> TitleResolver:
        return TitleResolver(self.entities, self._entities_by_key, self._relation_masks_by_head)

    def resolve_head(self, title: str) -> HeadEntity:
        """Return the best match for `title`, with the merged triples of all matching entities."""
        matches = self._title_resolver.find_entities(title)
        in_kb = any(entity in self._relation_masks_by_head for entity in matches)
        relation_masks: dict[str, int] = {}
        for entity in matches:
            for key, mask in self._relation_masks_by_head.get(entity, {}).items():
                relation_masks[key] = relation_masks.get(key, 0) | mask
        return HeadEntity(matches[0] if matches else title, in_kb, relation_masks)

    def _resolve_entity(self, key: str) -> str | None:
        """Return the id of an entity that has `key`, preferring the tail of a triple."""
        matches = self._entities_by_key.get(key)
        return min(matches, key=lambda entity: entity not in self._tail_ids) if matches else None

    @cached_property
    def _tail_ids(self) -> set[str]:
        return set(self.triples["tail"].unique().to_pylist())

    def look_up_keys(self, keys: list[str]) -> KeyLookup:
        """Return the entity, tail counts and concept memberships of each key."""
        relation_count = len(self.concepts_by_relation)
        zero_counts = np.zeros(relation_count, dtype=np.int64)
        count_rows = [self._tail_counts_by_key.get(key, zero_counts) for key in keys]
        tail_counts = np.array(count_rows, dtype=np.int64).reshape(-1, relation_count)
        key_concepts = [self._concepts_by_key.get(key, ()) for key in keys]
        # If a relation has no configured concept, its KB tails form an implicit one.
        is_instance = tail_counts > 0
        for index, relation_concepts in enumerate(map(set, self.concepts_by_relation.values())):
            if relation_concepts:
                is_instance[:, index] = [
                    not relation_concepts.isdisjoint(concepts) for concepts in key_concepts
                ]
        entity_ids = [self._resolve_entity(key) for key in keys]
        return KeyLookup(entity_ids, tail_counts, key_concepts, is_instance)

    @cached_property
    def _tail_counts_by_key(self) -> dict[str, Array]:
        """For each key and relation, the number of distinct head names that have it as a tail."""
        masks_by_name_pair: dict[tuple[str, ...], int] = defaultdict(int)
        for head, relation_masks in self._relation_masks_by_head.items():
            for key, mask in relation_masks.items():
                masks_by_name_pair[key, *self._keys_by_entity[head][:1]] |= mask
        keys = pa.array([key for key, *_ in masks_by_name_pair], pa.string()).dictionary_encode()
        relation_count = len(self.concepts_by_relation)
        tail_counts = np.zeros((len(keys.dictionary), relation_count), dtype=np.int64)
        masks = np.fromiter(masks_by_name_pair.values(), np.int64)
        np.add.at(tail_counts, keys.indices.to_numpy(), unpack_masks(masks, relation_count))
        return dict(zip(keys.dictionary.to_pylist(), tail_counts, strict=True))

    @cached_property
    def _concepts_by_key(self) -> dict[str, list[str]]:
        concepts_by_key = defaultdict(list)
        for concept, name in zip(*self.concepts.to_pydict().values(), strict=True):
            concepts_by_key[normalize_singular_name(name)].append(concept)
        return dict(concepts_by_key)

    @cached_property
    def lexicon(self) -> Lexicon:
        """A lexicon of tail names and concept instances, in singular and plural form."""
        names = set(self.concepts["name"].to_pylist())
        for row in self.entities.to_pylist():
            if row["id"] in self._tail_ids:
                names.update([row["name"], *row["aliases"]])
        names |= {
            name.removesuffix("s") if name.endswith("s") else f"{name}s"
            for name in names
            if len(name) > 3
        }
        sorted_names = pa.array(sorted(names), pa.string())
        aliases = pa.array([[]] * len(sorted_names), pa.list_(pa.string()))
        return Lexicon(pa.table({"id": sorted_names, "name": sorted_names, "aliases": aliases}))
