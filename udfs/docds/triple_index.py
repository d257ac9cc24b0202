"""Lookups of a KB's entities and triples, for batches of ids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.ragged_arrays import Array, build_list_array, join_sorted_keys
from factmill.core.values import NEW_ENTITY_PREFIX


@dataclass
class TripleIndex:
    """It is broadcast as Arrow tables, and each worker builds its lookup tables once."""

    entities: pa.Table
    """A table with the columns `id` and `types`."""
    triples: pa.Table

    def get_entity_indices(self, ids: pa.Array) -> Array:
        """Return the row index in `entities` of each id, or `len(entities)` for an unknown id."""
        encoded_ids, index_by_id = ids.dictionary_encode(), self._index_by_id
        indices = [
            index_by_id.get(entity, len(index_by_id))
            for entity in encoded_ids.dictionary.to_pylist()
        ]
        return np.array(indices, dtype=np.int64)[encoded_ids.indices.to_numpy()]

    def build_type_lists(self, entity_indices: Array, list_lengths: Array) -> pa.Array:
        """Return lists of the entities' types. All lists are empty if the KB has no types."""
        has_types = len(self.entity_types.values) > 0
        types = self.entity_types.take(entity_indices if has_types else entity_indices[:0])
        return build_list_array(list_lengths * has_types, types)

    def mark_heads(self, entity_indices: Array) -> Array:
        """Return a mask of the entities that are the head of a triple."""
        keys, _ = self.sorted_triples
        starts = np.searchsorted(keys, entity_indices << 32)
        return starts < np.searchsorted(keys, (entity_indices + 1) << 32)

    def find_triples(self, heads: Array, tails: Array) -> tuple[Array, pa.StructArray]:
        """Return the pair index, and the relation and tail, of each triple of the given pairs."""
        keys, answers = self.sorted_triples
        indices, positions = join_sorted_keys(heads << 32 | tails, keys)
        return indices, answers.take(positions)

    def count_tails(self, heads: Array) -> tuple[Array, pa.Array, Array]:
        """Return an index into `heads`, a relation and its tail count, where that is not zero."""
        keys, counts = self._tail_counts
        indices, positions = join_sorted_keys(heads, keys)
        selected = counts.take(positions)
        return indices, selected["relation"], selected["tail_count"].to_numpy()

    @cached_property
    def entity_types(self) -> pa.ListArray:
        """The types of each entity, followed by an empty list for unknown ids."""
        types = self.entities["types"].combine_chunks()
        return pa.concat_arrays([types, pa.array([[]], types.type)])

    @cached_property
    def sorted_triples(self) -> tuple[Array, pa.StructArray]:
        """Sorted keys `head_index << 32 | tail_index`, and the (relation, tail) answer of each."""
        triples = self.triples.sort_by("relation").combine_chunks()
        head_indices, tail_indices = (
            self.get_entity_indices(triples[column].combine_chunks()) for column in ("head", "tail")
        )
        keys = head_indices << 32 | tail_indices
        order = np.argsort(keys, kind="stable")
        answers = triples.select(["relation", "tail"]).to_struct_array().combine_chunks()
        return keys[order], answers.take(order)

    @cached_property
    def _tail_counts(self) -> tuple[Array, pa.RecordBatch]:
        """Sorted head indices, and a row with `relation` and `tail_count` for each."""
        counts = self.triples.group_by(["head", "relation"]).aggregate([("tail", "count")])
        counts = counts.sort_by("relation")
        rows = pa.record_batch(
            {name: counts[name].combine_chunks() for name in counts.schema.names}
        )
        keys = self.get_entity_indices(rows["head"])
        order = np.argsort(keys, kind="stable")
        return keys[order], rows.take(order)

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return {entity: index for index, entity in enumerate(self.entities["id"].to_pylist())}


def mark_new_entities(ids: pa.Array) -> Array:
    """Return a mask of the `ids` that denote entities that the KB lacks."""
    is_new: Array = pc.starts_with(ids, NEW_ENTITY_PREFIX).to_numpy(zero_copy_only=False)
    return is_new
