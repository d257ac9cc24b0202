"""A row of `documents` as arrays: T tokens, M mentions, E clusters, C candidates and R relations.

A cluster is the mentions that have the same candidates. Most clusters have one candidate.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array
from factmill.core.schemas import TOKEN_TYPE
from factmill.core.values import NEW_ENTITY_PREFIX
from factmill.models.page_reader.parameters import PageParameters
from factmill.models.reader.vocabulary import Vocabulary


@dataclass
class Window:
    row: dict[str, Any]
    vocabulary: Vocabulary

    def __post_init__(self) -> None:
        row = self.row
        self.token_ids = np.frombuffer(row["token_ids"], TOKEN_TYPE)
        self.sentence_starts = np.array([sentence["token_start"] for sentence in row["sentences"]])
        self.candidates: list[str] = row["candidates"]
        links_by_span: dict[tuple[int, int], dict[int, float]] = {}
        types_by_span = {}
        names = "span_starts", "span_ends", "span_candidates", "span_shares", "span_types"
        for start, end, candidate, probability, mention_type in zip(
            *(row[name] for name in names), strict=True
        ):
            links_by_span.setdefault((start, end), {})[candidate] = probability
            types_by_span[start, end] = mention_type
        self.starts, self.ends = np.array(list(links_by_span)).T
        self.mention_types = np.array(list(types_by_span.values()))
        cluster_indices: dict[frozenset[int], int] = {}
        self.clusters = np.array(
            [
                cluster_indices.setdefault(frozenset(links), len(cluster_indices))
                for links in links_by_span.values()
            ]
        )
        self.links = np.zeros((len(cluster_indices), len(self.candidates)), np.float32)
        """[E, C]: the link probabilities."""
        for cluster, links in zip(self.clusters.tolist(), links_by_span.values(), strict=True):
            self.links[cluster, list(links)] = list(links.values())
        self.mention_sentences = np.searchsorted(self.sentence_starts, self.starts, "right") - 1

    @property
    def parameters(self) -> PageParameters:
        assert self.vocabulary.page
        return self.vocabulary.page

    @cached_property
    def head_candidates(self) -> Array:
        """[C]: a mask of the candidates that can be heads."""
        tails_only = set(self.row["tails_only"])
        return np.array([entity not in tails_only for entity in self.candidates])

    @cached_property
    def encoded_pairs(self) -> Array:
        """[E, E]: the ordered pairs of distinct clusters whose first is no date or number.

        This ignores `tails_only`, which would tell the scorer that the KB lacks an entity.
        """
        is_encoded = ~np.eye(len(self.links), dtype=bool)
        is_encoded[self.clusters[self.mention_types >= EntityType.DATE]] = False
        return is_encoded

    @cached_property
    def pair_mask(self) -> Array:
        """[E, E]: the pairs that can be facts."""
        mask: Array = self.mark_clusters(self.head_candidates)[:, None] & self.encoded_pairs
        return mask

    @cached_property
    def kb_triples(self) -> Array:
        """[N, 3]: the head, tail and relation indices of the KB's triples among the candidates."""
        answers = zip(self.row["answer_heads"], self.row["answers"], strict=True)
        return self.index_triples([answer | {"head": head} for head, answer in answers])

    @cached_property
    def labels(self) -> Array:
        """[E, E, R]: whether the KB has the relation between any candidates of the two clusters."""
        return self.mark_triples(self.kb_triples)

    @cached_property
    def candidate_tail_counts(self) -> Array:
        """[C, R]: the number of tails that the KB has, on any page."""
        counts = np.zeros((len(self.candidates), len(self.vocabulary.tail_types)), np.int8)
        for entry in self.row["tail_counts"]:
            relation_index = self.vocabulary.relation_to_index[entry["relation"]]
            counts[entry["candidate"], relation_index] = entry["count"]
        return counts

    @cached_property
    def tail_counts(self) -> Array:
        """[E, R]: `candidate_tail_counts`, summed over each cluster."""
        counts: Array = (self.links > 0).astype(int) @ self.candidate_tail_counts
        return counts

    @cached_property
    def covered_pairs(self) -> Array:
        """[E, E]: the pairs that the KB may have a triple for.

        It has the tail and a triple about the head, or else a triple in the opposite direction.
        A complete KB needs only the two entities.
        """
        is_kb_entity = self.mark_clusters(
            np.array([not entity.startswith(NEW_ENTITY_PREFIX) for entity in self.candidates])
        )
        heads = is_kb_entity if self.parameters.is_kb_complete else self.tail_counts.any(axis=1)
        covered: Array = (heads[:, None] & is_kb_entity) | self.labels.any(axis=2).T
        return covered

    @cached_property
    def labelled_relations(self) -> Array:
        """[R]: the relations for which the verifier could have labelled any pair."""
        return np.isin(list(self.vocabulary.tail_types), self.parameters.labelled_relations)

    @cached_property
    def covered_facts(self) -> Array:
        """[E, E, R]: the facts that the KB or the verifier may have labelled."""
        covered: Array = self.covered_pairs[:, :, None] | self.labelled_relations
        return covered

    @cached_property
    def type_encodings(self) -> tuple[Array, Array, Array]:
        """Each candidate's [C, R] masks of fitting head and tail types, and its type weights."""
        type_lists = self.row["candidate_types"] or [[]] * len(self.candidates)
        tail_masks, weights = self.vocabulary.encode_types(
            pa.array(type_lists, pa.list_(pa.string()))
        )
        head_masks = [self.parameters.mark_head_relations(tuple(types)) for types in type_lists]
        return np.array(head_masks), tail_masks, weights

    @cached_property
    def type_violations(self) -> Array:
        """[E, E, R]: whether the head's or the tail's types never occur in that role in the KB."""
        head_masks, tail_masks, _ = self.type_encodings
        return ~(self.mark_clusters(head_masks)[:, None] & self.mark_clusters(tail_masks))

    def mark_clusters(self, candidate_mask: Array) -> Array:
        """Return whether each cluster has a candidate in the [C] or [C, R] `candidate_mask`."""
        mask: Array = self.links @ candidate_mask > 0
        return mask

    def index_triples(self, triples: list[dict[str, Any]]) -> Array:
        """Return the [N, 3] head, tail and relation indices of `triples`."""
        indices = {entity: index for index, entity in enumerate(self.candidates)}
        relations = self.vocabulary.relation_to_index
        rows = [(indices[t["head"]], indices[t["tail"]], relations[t["relation"]]) for t in triples]
        return np.array(rows, dtype=np.int64).reshape(-1, 3)

    def mark_verdicts(self, labels: list[dict[str, Any]]) -> tuple[Array, Array]:
        """Return [E, E, R] masks of the `labels` whose `right` is true, and of the others."""
        accepted, rejected = (
            self.mark_triples(
                self.index_triples([row for row in labels if row["right"] == verdict])
            )
            for verdict in (True, False)
        )
        return accepted, rejected

    def mark_triples(self, triple_indices: Array) -> Array:
        """Return an [E, E, R] mask of the cluster pairs that can refer to `triple_indices`."""
        heads, tails, relations = triple_indices.T
        is_linked = self.links.T > 0
        triples, head_clusters, tail_clusters = np.nonzero(
            is_linked[heads, :, None] & is_linked[tails, None]
        )
        mask = np.zeros((*self.pair_mask.shape, len(self.vocabulary.tail_types)), dtype=bool)
        mask[head_clusters, tail_clusters, relations[triples]] = True
        return mask & self.pair_mask[:, :, None]


def parse_windows(documents: pa.Table | pa.RecordBatch, vocabulary: Vocabulary) -> list[Window]:
    return [Window(row, vocabulary) for row in documents.to_pylist()]
