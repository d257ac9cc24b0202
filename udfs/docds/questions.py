"""The relations queried for each document, and its distant labels (DocDS, section 3.2)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.entity_types import EntityType, satisfies_type_constraint
from factmill.core.ragged_arrays import Array, build_list_array, get_parent_indices
from factmill.udfs.docds.triple_index import TripleIndex, mark_new_entities
from factmill.udfs.docds.type_inference import infer_role_relations

_TYPE_MASK_COUNT = 1 << len(EntityType)


@dataclass
class QuestionBuilder:
    """Derives each document's questions and answers from the KB."""

    kb: TripleIndex
    head_types: dict[str, list[str]]
    """The allowed head types of each relation."""
    is_kb_complete: bool
    infer_types: bool
    new_head_types: dict[str, list[str]]
    """The allowed mention types of a new head. A relation that is absent allows all."""

    def has_questions(self, heads: pa.Array, type_masks: Array) -> Array:
        """Return a mask of the `heads` that are queried for at least one relation.

        Each of `type_masks` has the bit `1 << EntityType` of every type of the head's mentions.
        """
        group_relations, _ = self._type_groups
        head_groups = self._get_head_groups(heads, type_masks)
        return group_relations.value_lengths().to_numpy()[head_groups] > 0

    def build_columns(
        self, heads: pa.Array, type_masks: Array, score_only: pa.Array, candidates: pa.ListArray
    ) -> dict[str, pa.Array | Array]:
        """Return the columns of `documents` that are derived from the KB."""
        head_indices = self.kb.get_entity_indices(heads)
        tail_indices = self.kb.get_entity_indices(candidates.flatten())
        candidate_counts = candidates.value_lengths().to_numpy()
        has_triple = self.kb.mark_heads(head_indices)
        is_score_only = score_only.to_numpy(zero_copy_only=False)
        # Even a complete KB provides no labels for an entity that it lacks.
        is_labelled = (
            has_triple | (self.is_kb_complete & ~mark_new_entities(heads))
        ) & ~is_score_only

        document_indices = get_parent_indices(candidate_counts)
        is_queried = is_labelled[document_indices]
        queried_documents = document_indices[is_queried]
        pair_indices, answers = self.kb.find_triples(
            head_indices[queried_documents], tail_indices[is_queried]
        )
        answer_counts = np.bincount(queried_documents[pair_indices], minlength=len(head_indices))
        group_relations, _ = self._type_groups
        return {
            "labelled": is_labelled,
            "questions": group_relations.take(self._get_head_groups(heads, type_masks)),
            "head_types": self.kb.entity_types.take(head_indices),
            "candidate_types": self.kb.build_type_lists(tail_indices, candidate_counts),
            "answers": build_list_array(answer_counts, answers),
        }

    def _get_head_groups(self, heads: pa.Array, type_masks: Array) -> Array:
        """Return each head's index in `_type_groups`. That of a new head is its type mask."""
        _, entity_groups = self._type_groups
        return np.where(
            mark_new_entities(heads), type_masks, entity_groups[self.kb.get_entity_indices(heads)]
        )

    def _list_new_head_relations(self, type_mask: int) -> list[str]:
        """Return the relations queried for a new head whose mention types are `type_mask`."""
        type_names = [
            entity_type.name for entity_type in EntityType if type_mask >> entity_type & 1
        ]
        return [
            relation
            for relation in self.head_types
            if satisfies_type_constraint(type_names, self.new_head_types.get(relation, []))
        ]

    @cached_property
    def _type_groups(self) -> tuple[pa.ListArray, Array]:
        """The relations queried for each group, and each entity's group index.

        A group is a new head's type mask, a distinct set of KB types, or an inferred role.
        """
        type_sets = pc.binary_join(self.kb.entity_types, "|").dictionary_encode()
        group_relations = list(map(self._list_new_head_relations, range(_TYPE_MASK_COUNT)))
        group_relations += [
            [
                relation
                for relation, allowed_types in self.head_types.items()
                if satisfies_type_constraint(type_set and type_set.split("|"), allowed_types)
            ]
            for type_set in type_sets.dictionary.to_pylist()
        ]
        entity_groups = _TYPE_MASK_COUNT + type_sets.indices.to_numpy()
        if self.infer_types and not self.is_kb_complete:
            relations = pa.array(list(self.head_types), pa.string())
            keys, answers = self.kb.sorted_triples
            relation_indices = pc.index_in(answers.field("relation"), relations).to_numpy()
            shape = len(entity_groups), len(relations)
            relation_masks, role_indices = infer_role_relations(
                keys >> 32, relation_indices, keys & 0xFFFFFFFF, shape
            )
            type_counts = self.kb.entity_types.value_lengths().to_numpy()
            role_groups = len(group_relations) + role_indices
            entity_groups = np.where(type_counts, entity_groups, role_groups)
            group_relations += [relations.filter(mask).to_pylist() for mask in relation_masks]
        return pa.array(group_relations, pa.list_(pa.string())), entity_groups
